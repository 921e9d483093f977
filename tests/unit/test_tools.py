import asyncio
import copy
import dataclasses
import datetime as dt
import functools
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from stepwell_store.protocol.codec import tag
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.context import Context
from stepwell_worker.tools.declaration import Retry, ToolError, is_tool, tool, tool_of

CTX = object()


class Attachment(BaseModel):
    body: bytes


@tool
def summarise(ctx: Context, source: str, rows: int = 10, full: bool = True):
    """Summarise a CSV."""
    return ctx, source, rows, full


@tool
def upload(data: bytes | None = None, files: tuple[Attachment, ...] = (), raw: dict | None = None):
    return data, [file.body for file in files], raw


def call(function, **arguments):
    return tool_of(function).bind(CTX, arguments)()


def test_a_tool_is_described_by_its_function_and_stays_callable():
    declared = tool_of(summarise)
    assert (declared.name, declared.description) == ("summarise", "Summarise a CSV.")
    assert (declared.retries, declared.timeout, declared.queue) == (0, None, "default")
    assert declared.schema == {
        "type": "object",
        "additionalProperties": False,
        "required": ["source"],
        "properties": {
            "source": {"type": "string"},
            "rows": {"type": "integer", "default": 10},
            "full": {"type": "boolean", "default": True},
        },
    }
    assert summarise(CTX, "a") == (CTX, "a", 10, True)


def test_an_async_tool_with_options():
    @tool(name="fetch-page", retries=2, timeout=1.5, queue="web")
    async def fetch(day: dt.date):
        return day

    declared = tool_of(fetch)
    assert (declared.name, declared.retries, declared.timeout) == ("fetch-page", 2, 1.5)
    assert (declared.queue, declared.is_async) == ("web", True)
    assert asyncio.run(call(fetch, day="2024-05-06")) == dt.date(2024, 5, 6)


def test_strings_are_taken_for_numbers_and_null_for_the_default():
    assert call(summarise, source="a", rows="2", full="false") == (CTX, "a", 2, False)
    assert call(summarise, source="a", rows=None, full=None) == (CTX, "a", 10, True)


def test_null_stays_null_where_the_type_takes_it():
    @tool
    def head(rows: int | None = 10):
        return rows

    assert call(head, rows=None) is None


def test_any_parameter_name_or_kind_works():
    @tool
    def odd(schema: "int", /, _id, context: "Context | None" = None, *, json: str = "j", **rest):
        return schema, _id, context, json, rest

    assert call(odd, schema="1", _id=2, more=3) == (1, 2, CTX, "j", {"more": 3})


def test_field_descriptions_and_bounds_are_kept():
    @tool
    def pick(a: Annotated[Literal["x", "y"], Field(description="A")], b: int = Field(3, le=5)):
        return a, b

    assert tool_of(pick).schema["properties"]["a"]["description"] == "A"
    assert call(pick, a="x") == ("x", 3)
    with pytest.raises(StepwellError, match="'b' should be less than or equal to 5, but is 6"):
        call(pick, a="x", b=6)


def test_tags_are_decoded_only_where_bytes_are_wanted():
    tagged = tag(b"\xff")
    result = call(upload, data=tagged, files=[{"body": tagged}], raw=tagged)
    assert result == (b"\xff", [b"\xff"], tagged)
    assert tool_of(upload).schema["properties"]["data"]["anyOf"][0]["type"] == "object"


def test_a_tool_cannot_change_the_arguments_of_its_next_attempt():
    @tool
    def drain(job: dict):
        return job["items"].pop()

    job = {"items": [1, 2]}
    assert [call(drain, job=job), call(drain, job=job)] == [2, 2]


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (summarise, {}, "'source' is required. It takes source, rows (optional), full (optional)"),
        (summarise, {"source": None}, "'source' must be text (a JSON string), but is null"),
        (summarise, {"source": "a", "ctx": 1}, "'ctx' is unknown"),
        (summarise, {"source": "a", "rows": "x" * 9999}, "'rows' should be a valid integer"),
        (summarise, dict.fromkeys(map(str, range(999))), "and more"),
        (summarise, [], "must be a JSON object, not an array"),
        (upload, {"data": "/w=="}, "'data' must be bytes, as {\"encoding\""),
        (upload, {"data": {"encoding": "base64", "data": "!"}}, "is not base64"),
        (upload, {"files": [{"body": 1}]}, "'files.0.body' must be bytes"),
        (upload, {"files": [{"body": "/w=="}]}, "'files.0.body' must be bytes"),
    ],
)
def test_invalid_arguments_say_how_to_correct_them(function, arguments, message):
    with pytest.raises(StepwellError) as refusal:
        tool_of(function).bind(CTX, arguments)
    assert refusal.value.code == "tool.invalid_arguments"
    assert message in refusal.value.message
    assert len(refusal.value.message) < 600


def test_a_decorator_above_tool_is_not_bypassed():
    def doubled(function):
        return functools.wraps(function)(lambda **arguments: 2 * function(**arguments))

    @doubled
    @tool
    def same(n: int):
        return n

    assert call(same, n=4) == 8


def search(index: "Unresolved", ctx: Context, query: "str", key: str, top: int = 3, **more):  # noqa: F821
    """Search an index."""
    return index, ctx, query, key, top


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_partial_hides_what_it_has_bound(wrapped):
    bound = functools.partial(search, "books", key="secret")
    assert tool(functools.update_wrapper(bound, search) if wrapped else bound) is bound
    declared = tool_of(bound)
    assert (declared.name, declared.description) == ("search", "Search an index.")
    assert list(declared.schema["properties"]) == ["query", "top"]
    assert call(bound, query="q", top="1") == ("books", CTX, "q", "secret", 1)
    with pytest.raises(StepwellError, match="'key' is unknown"):
        call(bound, query="q", key="other")


def test_partials_of_one_tool_are_tools_of_their_own():
    short = tool(name="short")(functools.partial(summarise, rows=1))
    assert (tool_of(short).name, tool_of(summarise).name) == ("short", "summarise")
    assert call(short, source="a") == (CTX, "a", 1, True)


@dataclasses.dataclass(frozen=True, slots=True)
class Shop:
    """Ask a shop."""

    name: str

    async def __call__(self, day: "dt.date"):
        return self.name, day

    def price(self, ctx: Context, item: "int"):
        """Give a price."""
        return self.name, ctx, item

    @tool(retries=2)
    def stock(self, item: int):
        return self.name, item

    @classmethod
    def kind(cls):
        return cls.__name__


def test_a_bound_method_keeps_its_own_object():
    north, south = tool(Shop("north").price), tool(name="south")(Shop("south").price)
    assert (tool_of(north).name, tool_of(north).description) == ("price", "Give a price.")
    assert call(north, item="1") == north(CTX, 1) == ("north", CTX, 1)
    assert call(south, item=2) == ("south", CTX, 2)
    assert call(tool(Shop.kind)) == "Shop"


def test_a_method_may_be_declared_in_its_class():
    stock = Shop("north").stock
    assert is_tool(stock)
    assert (tool_of(stock).retries, list(tool_of(stock).schema["properties"])) == (2, ["item"])
    assert call(stock, item="1") == ("north", 1)


def test_a_callable_object_is_described_by_its_class():
    shop = tool(Shop("north"))
    declared = tool_of(shop)
    assert (declared.name, declared.description, declared.is_async) == ("Shop", "Ask a shop.", True)
    assert asyncio.run(call(shop, day="2031-02-03")) == ("north", dt.date(2031, 2, 3))


def plain(): ...
def starred(*rows): ...
def unresolved(row: "Missing"): ...  # noqa: F821
def unsendable(name: str, lock: threading.Thread): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: tool("name"), "@tool(name='name')"),
        (lambda: tool(name="two words")(plain), "has the name 'two words'"),
        (lambda: tool(retries=-1)(plain), "retries=-1"),
        (lambda: tool(timeout=0)(plain), "timeout=0"),
        (lambda: tool(queue="a,b")(plain), "queue='a,b'"),
        (lambda: tool(starred), "takes *rows"),
        (lambda: tool(unresolved), "hint on 'row'"),
        (lambda: tool(unsendable), "cannot take 'lock' from JSON"),
        (lambda: tool(generator), "is a generator"),
        (lambda: tool(functools.partial(generator)), "is a generator"),
        (lambda: tool(functools.partial(plain, 1)), "bound that it does not take"),
        (lambda: tool(functools.partial(len)), "not a plain function"),
        (lambda: tool(5), "not a plain function"),
        (lambda: tool(Attachment), "not a plain function"),
        (lambda: tool(name="other")(summarise), "already declared as 'summarise'"),
        (lambda: tool_of(plain), "Put @tool above it"),
    ],
)
def test_a_bad_definition_is_refused(declare, message):
    with pytest.raises(StepwellError) as refusal:
        declare()
    assert message in refusal.value.message


@pytest.mark.parametrize("after", [-1, float("nan"), float("inf"), 10**400, "5", None])
def test_retry_needs_a_real_delay(after):
    with pytest.raises(ValueError, match="finite number of seconds"):
        Retry(after=after)


def test_tool_exceptions_survive_copying():
    error = copy.copy(ToolError("No such invoice.", code="invoice.not_found"))
    assert (error.code, error.message) == ("invoice.not_found", "No such invoice.")
    assert ToolError("No.").code == "tool.failed"
    assert copy.copy(Retry(after=0)).after == 0

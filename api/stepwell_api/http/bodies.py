"""Reading a request's JSON body, within the limits."""

import asyncio
import codecs
import math
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import pydantic_core
from pydantic import BaseModel, ValidationError
from starlette.requests import Request

from stepwell_api.http import buffers
from stepwell_api.http.budgets import BodyBudgets
from stepwell_api.http.buffers import Buffer
from stepwell_api.http.counting import ValueCounter
from stepwell_api.http.requests import STEP_TYPES
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code, StepwellError, quoted

Model = TypeVar("Model", bound=BaseModel)
Result = TypeVar("Result")

_SMALL_BYTES = 64 * limits.KIB
_OVERFLOW_SECONDS = 10
_PLAIN = {"missing": "is required", "extra_forbidden": "is not a known field"}


@dataclass
class JsonBody(Generic[Model]):
    """A body that has yet to be read, and the model that it must fit. No body is `{}`."""

    request: Request
    model: type[Model]
    must_declare_json: bool
    budgets: BodyBudgets
    _turn: AsyncExitStack = field(default_factory=AsyncExitStack)

    async def read(self) -> Model:
        return await self.read_with(lambda valid, _: valid)

    async def read_with(self, interpret: Callable[[Model, Json], Result]) -> Result:
        """`interpret` gets it validated and as sent. A large one is handled off the event loop."""
        data = Buffer()
        self._turn.callback(data.clear)
        values = await self._receive(data)
        if data and self.must_declare_json:
            _check_type(self.request.headers.get("content-type", ""))
        budget, amount = self.budgets.for_body(len(data), values)
        await self._turn.enter_async_context(budget.taking(amount))

        def work() -> Result:
            sent = _parse(data.read(0, len(data)))
            return interpret(_validate(self.model, sent), sent)

        if len(data) <= _SMALL_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self.budgets.parsers, work)

    async def close(self) -> None:
        """Let the next body have its turn, once the handler has no more use for this one."""
        await self._turn.aclose()

    async def _receive(self, data: Buffer) -> int:
        """Gives the number of values. A body takes room only as it arrives, however slowly."""
        declared = self.request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared[:20]) > limits.REQUEST_BYTES:
            raise _too_long()
        values, chunks = ValueCounter(), self.request.stream()

        def keep(chunk: bytes) -> None:
            if len(data) + len(chunk) > limits.REQUEST_BYTES:
                raise _too_long()
            values.feed(chunk)
            if values.count > limits.REQUEST_VALUES:
                raise _too_many_values()
            data.write(chunk)

        async for chunk in chunks:
            keep(chunk)
            if data.is_on_disk and not buffers.DISK.has_room(0):
                # If all of them waited for room, none would ever end and make some.
                await self._turn.enter_async_context(self.budgets.overflow)
                try:
                    async with asyncio.timeout(_OVERFLOW_SECONDS):
                        async for later in chunks:
                            keep(later)
                except TimeoutError:
                    raise _too_slow() from None
        return values.count


def _validate(model: type[Model], value: Json) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    # A step's type stands among the keys, where it is no place in the request.
    keys = [key for key in first["loc"] if key not in STEP_TYPES]
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
    subject = quoted(place) if place else "The body"
    if first["type"] == "too_long" and isinstance(first["loc"][-1], str):
        most = first["ctx"]["max_length"]
        code = Code.STEP_TOO_LARGE if keys[-1] in ("files", "paths") else Code.REQUEST_TOO_LARGE
        raise StepwellError(code, f"{subject} may have {most:,} entries. Split it up.")
    if first["type"] in ("model_type", "model_attributes_type", "dict_type"):
        raise StepwellError(Code.REQUEST_INVALID, f"{subject} must be a JSON object.")
    problem = _PLAIN.get(first["type"]) or f"is wrong: {first['msg'].removeprefix('Value error, ')}"
    raise StepwellError(Code.REQUEST_INVALID, f"{subject} {problem[:400]}.")


def _check_type(declared: str) -> None:
    """A page on another site can send any other type without asking first."""
    if declared.partition(";")[0].strip().lower() != "application/json":
        raise StepwellError(
            Code.REQUEST_UNSUPPORTED_MEDIA_TYPE,
            f"Send the body with `Content-Type: application/json`, not {quoted(declared)}.",
        )


def _parse(data: bytes) -> Json:
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        # Unlike orjson, this parser keeps an integer past 64 bits, so that it can be refused.
        value = pydantic_core.from_json(data or b"{}", allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _too_deep() from None
        raise StepwellError(Code.REQUEST_INVALID, f"The body is not valid JSON: {error}.") from None
    _check_values(value)
    return value


def _check_values(value: Json) -> None:
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        below: list[Json] = []
        has_containers = False
        for item in level:
            kind = type(item)
            if kind is dict or kind is list:
                below += item.values() if kind is dict else item
                has_containers = True
            elif kind is not str and item and not _fits(item):
                raise StepwellError(
                    Code.REQUEST_INVALID,
                    "The body has a number too large to keep exactly. Send it as a string.",
                )
        if not has_containers:
            return
        level = below
    raise _too_deep()


def _fits(number: float) -> bool:
    return -(2**63) <= number < 2**64 if isinstance(number, int) else math.isfinite(number)


def _too_long() -> StepwellError:
    return StepwellError(
        Code.REQUEST_TOO_LARGE,
        "A body may be 16 MiB. Send large files to POST /v1/uploads, or spread the files over "
        "several runs of a thread.",
    )


def _too_many_values() -> StepwellError:
    return StepwellError(
        Code.REQUEST_TOO_LARGE,
        f"A body may have {limits.REQUEST_VALUES:,} JSON values. Put bulky data in a file, or "
        "spread it over several requests.",
    )


def _too_slow() -> StepwellError:
    return StepwellError(
        Code.STORE_UNAVAILABLE,
        "The body arrived too slowly while others were waiting. Nothing was stored: send it again.",
    )


def _too_deep() -> StepwellError:
    return StepwellError(
        Code.REQUEST_TOO_LARGE, f"JSON may be nested {limits.JSON_DEPTH} deep. Flatten it."
    )

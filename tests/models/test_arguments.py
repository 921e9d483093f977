"""Lists and objects that a model sends as JSON text."""

from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, Json

from stepwell_worker.plans.model.tool_calls import decode_json_text
from stepwell_worker.tools.parameters import Parameters
from tests.support.providers import Reply


class Node(BaseModel):
    kind: Literal["node"] = "node"
    name: str = ""
    children: list["Node"] = []


class Leaf(BaseModel):
    kind: Literal["leaf"]
    sizes: list[int]


def decoded(hint, value):
    def function(x: hint): ...

    return decode_json_text({"x": value}, Parameters("function", function).schema)["x"]


@pytest.mark.parametrize(
    ("hint", "given", "taken"),
    [
        (list[int], " [1, 2]\n", [1, 2]),
        (list[str] | None, '["[1]"]', ["[1]"]),
        (bytes, '{"encoding": "base64", "data": ""}', {"encoding": "base64", "data": ""}),
        (set[int], "[]", []),
        (dict, '{"a": "[1]"}', {"a": "[1]"}),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (dict[Annotated[str, Field(pattern="^a")], list[int]], {"a": "[1]"}, {"a": [1]}),
        (tuple[str, list[int]], ["[1]", "[1]"], ["[1]", [1]]),
        (list[Node], ['{"name": "{}"}'], [{"name": "{}"}]),
        (Node, '{"children": "[{}]"}', {"children": [{}]}),
        (Annotated[Node | Leaf, Field(discriminator="kind")], '{"sizes": "[1]"}', {"sizes": [1]}),
    ],
)
def test_json_text_is_decoded_where_no_string_is_taken(hint, given, taken):
    assert decoded(hint, given) == taken


@pytest.mark.parametrize(
    ("hint", "given"),
    [
        (str, "[1]"),
        (str | list[int], "[1]"),
        (Any, "[1]"),
        (bytes | str, '{"encoding": "base64", "data": ""}'),
        (Json[list[int]], "[1]"),
        (Literal["[1]", 2] | list[int], "[1]"),
        (list[str] | list[list[int]], ["[1]"]),
        (int, "[1]"),
        (list[int], "{}"),
        (list[int], "1"),
        (list[int], "[1,"),
        (list[float], "[NaN]"),
        (list[int], f"[{2**70}]"),
        (list[str], '["\\ud800"]'),
        pytest.param(list, "[" * 150 + "]" * 150, id="too deep to store"),
        pytest.param(list, "[" * 100_000, id="too deep to parse"),
    ],
)
def test_other_text_stays_text(hint, given):
    assert decoded(hint, given) == given


def test_a_model_s_list_as_text_is_taken_and_goes_back_as_it_came(agent):
    given = {"numbers": "[1, 2]", "label": '["a"]'}
    agent.say(Reply(calls=[("total", given), ("total", {"numbers": "1, 2"})]), Reply("Done."))
    assert agent.payloads("tool.result")[0]["result"] == [3, '["a"]']
    assert agent.codes() == [None, "tool.invalid_arguments"]
    messages = list(agent.client.threads.messages(agent.thread))
    assert messages[1].tool_calls[0]["arguments"] == given

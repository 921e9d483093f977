"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest

from tests.release import surface
from tests.support.api import body

RELEASES = sorted(Path(__file__).parent.glob("format_*"))


def breaks(then, now):
    """How a call that fitted the parameters `then` may not fit those `now`."""
    if now is None:
        yield "is gone"
        return
    present = {each["name"]: each for each in now}
    for old in then:
        new = present.pop(old["name"], None)
        if new is None:
            yield f"has lost {old['name']}"
        elif new["required"] > old["required"]:
            yield f"requires {old['name']}"
        else:
            for fact in ("place", "default", "variable"):
                if old.get(fact) not in (None, new.get(fact)):
                    yield f"has another {fact} for {old['name']}"
    yield from (f"requires {name}" for name, each in present.items() if each["required"])


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_name_signature_flag_setting_and_route_is_still_there(release, deploy):
    now = surface.describe(body(deploy().start().api.get("/openapi.json")))
    then = [json.loads(line) for line in (release / "surface.jsonl").read_text().splitlines()]
    assert {section for section, *_ in then} == now.keys()
    found = [
        f"{name} {problem}"
        for section, name, parameters in then
        for problem in breaks(parameters, now[section].get(name))
    ]
    assert not found


def test_the_comparison_tells_an_addition_from_a_break():
    old = {"name": "a", "place": 0, "required": False, "default": "1"}
    assert not list(breaks([old], [old, old | {"name": "b", "place": 1}]))
    changes = ({"name": "b"}, {"place": 1}, {"default": "2"}, {"required": True})
    for now in (None, [old, {"name": "b", "required": True}], *([old | c] for c in changes)):
        assert list(breaks([old], now)), now

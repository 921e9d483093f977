import json

import pytest

from stepwell import StepwellError
from stepwell.testing import context
from stepwell_worker.tools.registry import Registry

EXTRA = ["search_files", "delete_file", "move_file"]
TOOLS = Registry([], "read-write", EXTRA)


def call(ctx, name, **arguments):
    return TOOLS.get(name).bind(ctx, arguments)()


@pytest.mark.parametrize(
    ("access", "extra", "offered", "hint"),
    [
        ("read-write", [], [], "extra_tools"),
        ("read-write", ["move_file", "move_file"], ["move_file"], "extra_tools"),
        ("read-only", EXTRA, ["search_files"], "'read-only'"),
        ("off", EXTRA, [], "'off'"),
    ],
)
def test_a_tool_needs_both_its_name_and_the_access(access, extra, offered, hint):
    registry = Registry([], access, extra)
    assert [tool.name for tool in registry.offered if tool.name in EXTRA] == offered
    with pytest.raises(StepwellError, match=rf"tool\.not_found.*{hint}"):
        registry.get("delete_file")


@pytest.mark.parametrize(
    ("name", "arguments", "code"),
    [
        ("delete_file", {"path": "c"}, "artifact.not_found"),
        ("move_file", {"source": "c", "target": "d"}, "artifact.not_found"),
        ("move_file", {"source": "a", "target": "b"}, "artifact.exists"),
        ("move_file", {"source": "a", "target": "b/c"}, "artifact.path_conflict"),
        ("search_files", {"pattern": "(", "glob": "none"}, "artifact.invalid_pattern"),
        ("search_files", {"pattern": "1", "limit": 0}, "tool.invalid_arguments"),
    ],
)
def test_a_refusal_changes_nothing(name, arguments, code):
    ctx = context({"a": "1", "b": "2"})
    before = ctx.artifacts.list()
    with pytest.raises(StepwellError) as caught:
        call(ctx, name, **arguments)
    assert (caught.value.code, ctx.artifacts.list()) == (code, before)


def test_search_sees_the_steps_own_changes_and_no_binary_file():
    ctx = context({"a.md": "no\nhit\n", "b.md": "hit", "c.md": b"hit\xff", "d.txt": "hit"})
    assert call(ctx, "delete_file", path="b.md") == {"path": "b.md", "version": 2, "deleted": True}
    assert call(ctx, "move_file", source="a.md", target="e.md") == {"path": "e.md", "version": 1}
    found = call(ctx, "search_files", pattern="(?i)HIT", glob="*.md", limit=1)
    assert found == {"matches": [{"path": "e.md", "line": 2, "text": "hit"}], "offset": 0}


@pytest.mark.parametrize("limit", [70, 1000])
def test_search_pages_are_bounded_and_add_up(limit):
    ctx = context(dict.fromkeys("ab", ("x" * 3000 + "\n") * 150))
    found, offset = [], 0
    while offset is not None:
        page = call(ctx, "search_files", pattern="x", offset=offset, limit=limit)
        assert len(page["matches"]) <= limit and len(json.dumps(page)) < 35_000
        found += [(match["path"], match["line"]) for match in page["matches"]]
        offset = page.get("nextOffset")
    assert found == [(path, line) for path in "ab" for line in range(1, 151)]

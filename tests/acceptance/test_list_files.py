"""`list_files`, and the `/files` route that mirrors it."""

import pytest

from tests.support.api import body, pick, refusal
from tests.support.steps import call, file, write, write_all

# In code point order, which for the last two is not UTF-16's.
PATHS = [
    ".cfg/a.md",
    "B.MD",
    "app/[id].tsx",
    "app/i.tsx",
    "b.md",
    "src/a.py",
    "src/deep/er/b.py",
    "src/x+y (1).txt",
    "\uff5e.txt",
    "🦊.txt",
]


@pytest.fixture(scope="module")
def tree(api):
    thread = api.thread()
    api.run(write_all(file(path, "x") for path in reversed(PATHS)), threadId=thread)
    return thread


def listed(api, thread, **arguments):
    page = api.output(call("list_files", **arguments), threadId=thread)
    with_modes = page | {"files": [entry | {"executable": False} for entry in page["files"]]}
    assert body(api.workspace(thread).get("/files", **arguments)) == with_modes
    return page


def paths(page):
    return [entry["path"] for entry in page["files"]]


def test_a_listing_describes_the_latest_versions(api, thread):
    api.run(write("a.md", "one"), write("a.md", "three"), threadId=thread)
    assert listed(api, thread) == {
        "files": [{"path": "a.md", "sizeBytes": 5, "mimeType": "text/markdown", "version": 2}],
        "total": 1,
        "offset": 0,
    }


def test_an_empty_workspace_lists_nothing(api, thread):
    assert listed(api, thread) == {"files": [], "total": 0, "offset": 0}


def test_paths_sort_by_code_point(api, tree):
    assert paths(listed(api, tree)) == PATHS


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("**/*.md", [".cfg/a.md", "b.md"]),
        ("*.md", ["b.md"]),
        ("*/a.*", [".cfg/a.md", "src/a.py"]),
        ("a.py", []),
        ("src", []),
        ("src/*.py", ["src/a.py"]),
        ("src/**/*.py", ["src/a.py", "src/deep/er/b.py"]),
        ("app/**", ["app/[id].tsx", "app/i.tsx"]),
        ("**", PATHS),
        ("?.txt", ["\uff5e.txt", "🦊.txt"]),
        ("src?a.py", []),
        ("*.{md,MD}", ["B.MD", "b.md"]),
        ("{app,src}/?.{py,tsx}", ["app/i.tsx", "src/a.py"]),
        ("app/[id].tsx", ["app/[id].tsx"]),
        ("src/x+y (1).txt", ["src/x+y (1).txt"]),
    ],
)
def test_a_glob_matches_the_whole_path(api, tree, glob, expected):
    page = listed(api, tree, glob=glob)
    assert (paths(page), page["total"]) == (expected, len(expected))


@pytest.mark.parametrize("glob", ["*.{md", "{a," * 5000 + "}" * 5000], ids=["open", "explosive"])
def test_a_bad_glob_is_refused(api, tree, glob):
    assert api.error_code(call("list_files", glob=glob), threadId=tree) == "artifact.invalid_glob"


def test_the_route_refuses_a_bad_glob_too(api, tree):
    response = api.workspace(tree).get("/files", glob="*.{md")
    assert refusal(response) == (400, "artifact.invalid_glob")


def test_pages_follow_next_offset(api, thread):
    names = [f"{number:03}" for number in range(130)]
    api.run(write_all(file(name, "") for name in names), threadId=thread)

    first = listed(api, thread)
    assert pick(first, "total", "offset", "nextOffset") == (130, 0, 100)
    last = listed(api, thread, offset=100, limit=30)
    assert "nextOffset" not in last
    assert paths(first) + paths(last) == names
    assert paths(listed(api, thread, limit=1000)) == names
    assert listed(api, thread, offset=500) == {"files": [], "total": 130, "offset": 500}
    assert paths(listed(api, thread, glob="12?", offset="2", limit="2")) == ["122", "123"]

    nulls = call("list_files", glob=None, offset=None, limit=None)
    assert api.output(nulls, threadId=thread) == first


@pytest.mark.parametrize("arguments", [{"limit": 1001}, {"limit": 0}, {"offset": -1}])
def test_paging_out_of_range_is_refused(api, tree, arguments):
    assert api.error_code(call("list_files", **arguments)) == "tool.invalid_arguments"
    assert refusal(api.workspace(tree).get("/files", **arguments)) == (400, "request.invalid")

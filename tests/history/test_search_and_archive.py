import io
import re
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell_store.files.search import compile_pattern, matching_lines
from stepwell_store.protocol.errors import StepwellError
from tests.support.api import body, pick, refusal
from tests.support.steps import file, write, write_all


@pytest.mark.parametrize("pattern", ["^a", "b$", "^$", "a*", r"a\sb", "[^a]b", "(?s)é.*a"])
@given(st.lists(st.text("abé ", max_size=4)), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_a_search_agrees_with_trying_each_line(pattern, lines, ending, marked):
    text = "\ufeff" * marked + "".join(line + ending for line in lines)
    expected = [(n, line) for n, line in enumerate(lines, 1) if re.search(pattern, line)]
    assert list(matching_lines(compile_pattern(pattern), text)) == expected


def test_a_long_line_is_clipped_around_its_match_without_backtracking():
    text = "a" * 100_000 + "é" * 500 + "ab" + "z" * 500
    clipped = "…" + "é" * 100 + "ab" + "z" * 298 + "…"
    assert list(matching_lines(compile_pattern("(a+)+b"), text)) == [(1, clipped)]


@pytest.mark.parametrize(
    "pattern", [None, "", "(", "*", "(?=a)", r"(a)\1", r"\C", r"\pL{900}", "a" * 1025, "\ud800"]
)
def test_a_bad_pattern_is_refused_quietly(pattern, capfd):
    with pytest.raises(StepwellError, match=r"artifact\.invalid_pattern"):
        compile_pattern(pattern)
    assert capfd.readouterr().err == ""


def test_pages_and_archives_of_many_files_keep_to_their_run(api, thread):
    names = [f"d/{number:03}.txt" for number in range(600)]
    files = [file(name, "hit\nmiss\nhit") for name in names]
    run = api.run(write_all(files), write("bin", b"hit\xff"), threadId=thread)
    then, now = api.workspace(run), api.workspace(thread)
    zipped = now.get("/archive")
    api.run({"type": "artifact.delete", "paths": names[1:]}, threadId=thread)

    pages = [body(then.get("/search", pattern="hit", offset=at, limit=600)) for at in (0, 600)]
    assert [page.get("nextOffset") for page in pages] == [600, None]
    found = [pick(match, "path", "line") for page in pages for match in page["matches"]]
    assert found == [(name, line) for name in names for line in (1, 3)]
    assert body(now.get("/search", pattern="miss", glob="**/*.txt")) == {
        "matches": [{"path": names[0], "line": 2, "text": "miss"}]
    }
    assert then.get("/archive").content == zipped.content
    assert zipped.headers["content-disposition"].startswith("attachment;")
    for view, glob, expected in (then, "d/*", names), (now, "", ["bin", names[0]]), (now, "x", []):
        archive = zipfile.ZipFile(io.BytesIO(view.get("/archive", glob=glob).content))
        assert archive.namelist() == expected
    assert refusal(now.get("/archive", glob="{")) == (400, "artifact.invalid_glob")
    assert refusal(now.get("/search")) == (400, "artifact.invalid_pattern")


def test_a_cursor_goes_on_where_the_page_ended_whatever_changed_before_it(api, thread):
    names = ["a", "a b", "b/é?", "b/\U0001f600", "c"]
    api.run(write_all([file(name, "hit\nmiss\nhit\nhit") for name in names]), threadId=thread)
    workspace = api.workspace(thread)

    def walk(limit, cursor=""):
        page = body(workspace.get("/search", pattern="hit", limit=limit, cursor=cursor))
        found = [pick(match, "path", "line") for match in page["matches"]]
        return found + walk(limit, page["nextCursor"]) if "nextCursor" in page else found

    every = [(name, line) for name in names for line in (1, 3, 4)]
    assert walk(1) == walk(2) == walk(3) == walk(15) == every
    cursor = body(workspace.get("/search", pattern="hit", limit=4))["nextCursor"]
    api.run(write("0", "hit"), threadId=thread)
    assert walk(2, cursor) == every[4:]
    api.run({"type": "artifact.delete", "paths": names[:2]}, threadId=thread)
    assert walk(2, cursor) == every[6:]
    for bad in "x", "1.", "1.a", "1._w", "-1", "1.YQ.":
        assert refusal(workspace.get("/search", pattern="a", cursor=bad)) == (
            400,
            "request.invalid",
        )

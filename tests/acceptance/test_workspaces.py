"""A thread's present files, and the files as of a run."""

from urllib.parse import quote

import pytest

from tests.support.api import body, pick, refusal
from tests.support.steps import call, sha256, tagged, write


def described(path, version, mime_type, data):
    return {
        "path": path,
        "version": version,
        "mimeType": mime_type,
        "sizeBytes": len(data),
        "contentHash": sha256(data),
        "executable": False,
    }


def test_a_workspace_has_sorted_files_and_versions_as_written(api, thread):
    first = api.run(write("z.png", b"\x89PNG"), write("a.md", "Draft"), threadId=thread)["runId"]
    run = api.run(call("put", path="a.md", text="Final"), threadId=thread)
    png = described("z.png", 1, "image/png", b"\x89PNG")
    draft = described("a.md", 1, "text/markdown", b"Draft")
    final = described("a.md", 2, "text/markdown", b"Final")

    for owner in (thread, run):
        whole = api.workspace(owner).whole()
        assert pick(whole, "workspaceId", "threadId") == (f"{thread}:workspace", thread)
        files = [final | {"content": "Final"}, png | {"content": tagged(b"\x89PNG")}]
        assert whole["files"] == files
        assert api.workspace(owner).whole(content="false") == whole | {"files": [final, png]}
        assert all(version.pop("createdAt") for version in whole["versions"])
        assert whole["versions"] == [
            png | {"runId": first, "stepId": f"{first}:1"},
            draft | {"runId": first, "stepId": f"{first}:2"},
            final | {"runId": run["runId"], "stepId": f"{run['runId']}:1"},
        ]
    assert api.workspace(run).whole()["runId"] == run["runId"]


def test_an_empty_workspace_is_not_an_error(api, thread):
    assert pick(api.workspace(thread).whole(), "files", "versions") == ([], [])
    run = api.run(call("echo"))
    assert api.workspace(run).whole() == {
        "workspaceId": f"{run['runId']}:workspace",
        "runId": run["runId"],
        "threadId": None,
        "files": [],
        "versions": [],
    }


def test_a_large_workspace_comes_whole(api):
    run = api.run(*[call("put_many", count=1000, size=3000, character=c) for c in "ab"])
    workspace, paths = api.workspace(run), [f"many/{number:04}.txt" for number in range(1000)]
    assert list(workspace.contents().items()) == [(path, "b" * 3000) for path in paths]
    assert workspace.history() == [(path, version) for version in (1, 2) for path in paths]


def test_a_runs_workspace_never_reveals_a_later_version(api, thread):
    api.run(write("inherited.txt", "old"), write("a.txt", "one\n"), threadId=thread)
    run = api.run(write("a.txt", "two\n"), threadId=thread)
    reader = api.run(call("echo"), threadId=thread)
    api.run(write("a.txt", "three\n"), write("later.txt", "x"), threadId=thread)

    for past in (api.workspace(run), api.workspace(reader)):
        assert past.contents() == {"a.txt": "two\n", "inherited.txt": "old"}
        assert past.history() == [("inherited.txt", 1), ("a.txt", 1), ("a.txt", 2)]
        listing = body(past.get("/files"))
        assert ([entry["version"] for entry in listing["files"]], listing["total"]) == ([2, 1], 2)
        assert body(past.get("/files/a.txt"))["content"] == "two\n"
        assert len(body(past.get("/versions"))["versions"]) == 3
        assert len(body(past.get("/versions", path="a.txt"))["versions"]) == 2
        assert past.export("a.txt") == b"two\n"
        for response in (
            past.get("/files/a.txt", version=3),
            past.get("/exports", path="a.txt", version=3),
            past.diff("a.txt", 1, 3),
        ):
            assert refusal(response) == (404, "artifact.version_not_found")
        for response in (past.get("/files/later.txt"), past.get("/exports", path="later.txt")):
            assert refusal(response) == (404, "artifact.not_found")
    assert api.workspace(thread).export("a.txt") == b"three\n"


def test_a_queued_run_shows_the_present_until_it_starts_or_is_cancelled(api, thread, probe):
    api.submit(probe.step("one"), probe.step("two", hold=True), threadId=thread)
    cancelled = api.submit(call("echo"), threadId=thread)
    started = api.submit(call("echo"), threadId=thread)
    last = api.submit(write("three.txt", "x"), threadId=thread)
    probe.wait_for("two")
    assert list(api.workspace(started).contents()) == ["one.txt"]

    body(api.cancel(cancelled))
    probe.release()
    api.completed(last)
    assert list(api.workspace(cancelled).contents()) == ["one.txt"]
    assert list(api.workspace(started).contents()) == ["one.txt", "two.txt"]


@pytest.mark.parametrize("path", ["a.txt", "files/versions/1", "図 100%2F #1?.txt"])
def test_one_file_is_read_at_any_version(api, path):
    run = api.run(write(path, b"\xff", "image/png"), write(path, "new", "text/csv"))
    workspace, route = api.workspace(run), f"/files/{quote(path)}"
    latest = described(path, 2, "text/csv", b"new") | {"content": "new"}
    first = described(path, 1, "image/png", b"\xff") | {"content": tagged(b"\xff")}
    assert body(workspace.get(route)).items() >= latest.items()
    assert body(workspace.get(route, version=1)).items() >= first.items()


def test_versions_come_in_pages_for_all_paths_or_one(api):
    workspace = api.workspace(api.run(*(write(path, "x") for path in "babab")))
    versions, route = workspace.whole()["versions"], workspace.route + "/versions"
    pages = list(api.pages(route, "versions", limit=2))
    assert pages == [versions[:2], versions[2:4], versions[4:]]
    pages = list(api.pages(route, "versions", path="b", limit=2))
    assert pages == [[versions[0], versions[2]], [versions[4]]]


@pytest.mark.parametrize("route", ["", "/files", "/files/a", "/versions", "/diffs", "/exports"])
def test_a_missing_owner_is_the_first_error(api, route):
    assert refusal(api.get(f"/v1/runs/absent/workspace{route}")) == (404, "run.not_found")
    assert refusal(api.get(f"/v1/threads/absent/workspace{route}")) == (404, "thread.not_found")


@pytest.mark.parametrize(
    ("route", "name"), [("/exports", "version"), ("/diffs", "fromVersion"), ("/diffs", "toVersion")]
)
def test_the_other_errors_come_in_a_fixed_order(api, route, name):
    workspace = api.workspace(api.run(write("a.png", b"\x89PNG")))
    usual = {"fromVersion": 1, "toVersion": 1} if route == "/diffs" else {}

    def error(version, **params):
        return refusal(workspace.get(route, **usual | {name: version}, **params))

    assert error("x") == error("x", path="") == (400, "artifact.path_required")
    assert error("x", path="absent") == (404, "artifact.not_found")
    for version in ("x", "-1", "1.5"):
        assert error(version, path="a.png") == (400, "artifact.invalid_version")
    assert error(2, path="a.png") == (404, "artifact.version_not_found")

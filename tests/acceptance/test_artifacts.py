"""`ctx.artifacts` and the `artifact.write` step: staging, versions and size limits."""

import pytest

from tests.support.api import body, pick, refusal
from tests.support.steps import MIB, call, file, sha256, tagged, tolerated, write, write_all


def test_a_write_step_gives_a_receipt_for_each_file(api):
    step = write_all([file("b.md", "é"), file("a.png", b"\x89PNG")])
    assert api.output(step) == {
        "files": [
            {
                "path": "b.md",
                "version": 1,
                "mimeType": "text/markdown",
                "sizeBytes": 2,
                "contentHash": sha256("é"),
                "executable": False,
            },
            {
                "path": "a.png",
                "version": 1,
                "mimeType": "image/png",
                "sizeBytes": 4,
                "contentHash": sha256(b"\x89PNG"),
                "executable": False,
            },
        ]
    }


def test_write_read_and_list_agree_across_runs(api, thread):
    info = {
        "path": "notes/a.md",
        "version": 1,
        "mime_type": "text/markdown",
        "size_bytes": 5,
        "content_hash": sha256("café"),
    }
    assert api.output(call("put", path="notes/a.md", text="café"), threadId=thread) == info
    assert api.output(call("listing"), threadId=thread) == [info]
    read = api.output(call("get", path="notes/a.md"), threadId=thread)
    assert read == info | {"content": "café", "data": tagged("café".encode())}


def test_reading_a_missing_file_gives_none(api):
    assert api.output(write("dir/a.txt", "x"), call("get", path="dir")) is None


@pytest.mark.parametrize("kind", ["bytes", "bytearray", "memoryview"])
def test_anything_bytes_like_is_written_and_read_back_as_bytes(api, kind):
    data = bytes(range(256))
    put = call("put_bytes", path="a.bin", data=tagged(data), kind=kind)
    run = api.run(put, call("get", path="a.bin"))
    assert pick(run["output"], "content", "data") == (tagged(data), tagged(data))
    assert api.workspace(run).export("a.bin") == data


def test_a_buffer_changed_after_its_write_does_not_change_the_file(api):
    workspace = api.workspace(api.run(call("put_reused_buffer")))
    assert workspace.export("first.bin") == b"\x00one"
    assert workspace.export("second.bin") == b"\x00two"


def test_list_is_sorted_and_takes_a_glob(api):
    files = write_all(file(path, "x") for path in ["b.md", "c.txt", "a.md"])
    listed = api.output(files, call("listing", glob="*.md"))
    assert [info["path"] for info in listed] == ["a.md", "b.md"]


def test_a_step_sees_its_own_writes_over_the_committed_ones(api, thread):
    api.run(write("b.txt", "old"), write("c.txt", "untouched"), threadId=thread)
    writes = [["b.txt", "new"], ["a.txt", "added"], ["b.txt", "newer"]]
    assert api.output(call("put_then_look", writes=writes), threadId=thread) == {
        "versions": [2, 1, 3],
        "seen": [["a.txt", 1, "added"], ["b.txt", 3, "newer"], ["c.txt", 1, "untouched"]],
    }
    assert api.workspace(thread).export("b.txt", version=2) == b"new"


def test_others_see_a_write_only_once_its_step_commits(api, thread, probe):
    run = api.submit(probe.step("draft", hold=True), threadId=thread)
    probe.wait_for("draft")
    assert api.workspace(thread).history() == api.workspace(run).history() == []

    probe.release()
    api.completed(run)
    assert api.workspace(thread).contents() == {"draft.txt": "draft"}


def test_a_later_step_does_not_see_a_failed_steps_writes(api):
    failed = tolerated(call("explode"))
    assert api.output(failed, call("get", path="debris.txt")) is None
    assert api.output(failed, call("put", path="debris.txt", text="x"))["version"] == 1


def test_every_write_is_a_version_even_of_equal_content(api):
    run = api.run(write("a", "same"), write("b", "same"), write_all([file("a", "same")] * 2))
    assert api.workspace(run).history() == [("a", 1), ("b", 1), ("a", 2), ("a", 3)]


def test_one_write_may_be_1_mib_counted_in_bytes(api):
    full = "é" * (MIB // 2)
    run = api.run(write("text", full), write("bytes", bytes(MIB)), call("put", path="t", text=full))
    assert [entry["sizeBytes"] for entry in api.workspace(run).whole()["files"]] == [MIB] * 3

    for content in (full + "x", bytes(MIB + 1)):
        response = api.post("/v1/runs", {"script": [write("big", content)]})
        assert refusal(response) == (413, "artifact.too_large")
    assert api.error_code(call("put", path="big", text=full + "x")) == "artifact.too_large"


def test_a_step_may_make_1000_writes(api):
    assert len(api.workspace(api.run(call("put_many", count=1000, size=1))).history()) == 1000

    run = api.failure(call("put_many", count=1001, size=1))
    assert run["error"]["code"] == "step.too_large"
    assert api.workspace(run).history() == []

    step = write_all(file(f"{number}.txt", "") for number in range(1001))
    assert refusal(api.post("/v1/runs", {"script": [step]})) == (413, "step.too_large")


def test_a_step_may_write_32_mib(api):
    assert len(api.workspace(api.run(call("put_many", count=32, size=MIB))).history()) == 32

    run = api.failure(call("put_many", count=33, size=MIB))
    assert run["error"]["code"] == "step.too_large"
    assert api.workspace(run).history() == []


def test_a_workspace_holds_100_000_files(api, thread):
    script = [write_all(file(f"{a}/{b}", "") for b in range(1000)) for a in range(100)]
    api.run(*script, threadId=thread)

    for one_more in (write("extra", ""), call("put", path="extra", text="")):
        assert api.error_code(one_more, threadId=thread) == "workspace.too_large"
    assert api.output(write("0/0", "changed"), threadId=thread)["files"][0]["version"] == 2
    assert body(api.workspace(thread).get("/files", limit=1))["total"] == 100_000

"""`ctx.artifacts.open`, and the built-in tools on streamed files, with no server."""

import gc
import io
import resource
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import StepwellError, Workflow, workflow
from stepwell.testing import context, start
from stepwell_store.files.content import digest
from stepwell_store.protocol.messages import Entry
from stepwell_worker.tools.builtin import line_index, line_pages
from stepwell_worker.tools.builtin.file_tools import edit_file, read_file, write_file
from stepwell_worker.workspace import reading
from tests.large import streaming_tools
from tests.large.streaming_tools import MIB, code_of, log, noise
from tests.support.steps import sha256

DATA = noise(0, 5 * MIB)


def count_reads(ctx, monkeypatch):
    """The size of each part that is fetched from now on."""
    view, sizes = ctx.artifacts._staging.view, []
    part = view.part
    monkeypatch.setattr(view, "part", lambda *asked: sizes.append(asked[2]) or part(*asked))
    return sizes


def test_libraries_work_in_a_test_context():
    assert len(streaming_tools.use_libraries(context())) == 14


def test_a_workflow_test_takes_and_gives_large_files():
    @workflow
    async def relay(wf: Workflow):
        await wf.receive("more")
        await wf.call(streaming_tools.use_libraries)
        page = await wf.call("read_file", path="notes", offset=20_000)
        return [page["content"][:11], await streaming_tools.gather(wf)]

    run = start(relay, files={"notes": log(20_000)})
    run.signal("more", files={"sent.bin": DATA})
    assert run.held_files()["moved"] == noise("first", 2 * MIB)
    run.approve()
    hashes = [sha256(noise(seed, 2 * MIB)) for seed in ("child", "first")]
    assert run.result() == ["line 20000 ", hashes]
    assert (run.files["notes"], run.files["sent.bin"]) == (log(20_000), DATA)


@given(st.lists(st.tuples(st.integers(0, 6 * MIB), st.sampled_from([0, 1, 70_000, 3 * MIB]))))
@settings(max_examples=10)
def test_a_reader_seeks(reads):
    with context({"a": DATA[: 4 * MIB]}).artifacts.open("a") as file:
        for place, size in reads:
            assert file.seek(place - 4 * MIB, io.SEEK_END) == place
            assert file.read(size) == DATA[place : min(place + size, 4 * MIB)]


def test_a_writer_seeks_and_truncates():
    files = context().artifacts
    with files.open("a", "wb") as file:
        file.write(b"abc")
        file.seek(1)
        file.write(memoryview(b"XY").cast("H"))
        file.truncate(5)
        assert (file.tell(), files.read("a")) == (3, None)
    assert files.read("a").data == b"aXY\0\0"
    with pytest.raises(ValueError, match="closed file"):
        file.write(b"late")


@pytest.mark.parametrize(
    ("path", "mode", "options", "content"),
    [
        ("a", "w", {}, "é\n"),
        ("a", "w", {"encoding": "latin-1", "newline": "\r\n"}, b"\xe9\r\n"),
        ("a.md", "wb", {}, "é\n"),
        ("a", "wb", {}, "é\n".encode()),
        ("a", "wb", {"mime_type": "text/csv"}, "é\n"),
    ],
)
def test_text_is_told_from_binary_as_in_a_write(path, mode, options, content):
    files = context().artifacts
    with files.open(path, mode, **options) as file:
        file.write("é\n" if mode == "w" else "é\n".encode())
    assert files.read(path).content == content


@pytest.mark.parametrize(("mode", "content"), [("w", "new"), ("wb", b"new")])
def test_a_block_that_raises_and_a_file_that_is_dropped_stage_nothing(mode, content):
    files = context({"a": "old"}).artifacts
    with pytest.raises(KeyError), files.open("a", mode) as file:
        file.write(content)
        raise KeyError
    assert not files._staging.unclosed
    files.open("a", mode).write(content)
    gc.collect()
    assert files.read("a").text == "old"
    assert code_of(files._staging.seal) == "artifact.not_closed"


@pytest.mark.parametrize(
    ("path", "options", "code"),
    [
        ("none", {}, "not_found"),
        ("a", {"version": 2}, "version_not_found"),
        ("a", {"mode": "a"}, "invalid_mode"),
        ("a", {"encoding": "utf-8"}, "invalid_mode"),
        ("a", {"mode": "w", "version": 1}, "invalid_mode"),
        ("a/b", {"mode": "w"}, "path_conflict"),
        ("../a", {"mode": "w"}, "invalid_path"),
        ("a", {"mode": "w", "mime_type": "csv"}, "invalid_mime_type"),
    ],
)
def test_a_mistake_is_refused_at_opening(path, options, code):
    assert code_of(lambda: context({"a": ""}).artifacts.open(path, **options)) == f"artifact.{code}"


def test_an_unknown_encoding_leaves_nothing_open():
    files = context().artifacts
    with pytest.raises(LookupError):
        files.open("a", "w", encoding="none")
    assert code_of(files._staging.seal) is None


def test_a_file_that_passed_the_limit_is_never_staged():
    files = context(max_file_bytes=10).artifacts
    with files.open("full", "wb") as file:
        file.write(b"x" * 10)
    file = files.open("over", "wb")
    file.write(b"x" * 10)
    assert {code_of(file.write, b"x"), code_of(file.close)} == {"artifact.too_large"}
    assert [file.path for file in files.list()] == ["full"]


def test_a_temporary_folder_that_is_full_or_gone_stages_nothing(tmp_path, monkeypatch):
    files, limit = context().artifacts, resource.getrlimit(resource.RLIMIT_FSIZE)
    file = files.open("a", "wb")
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, limit[1]))
    try:
        codes = {code_of(file.write, DATA)}
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    codes |= {code_of(file.write, b"more"), code_of(file.close)}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    codes.add(code_of(files.open("b", "wb").write, DATA))
    assert (codes, files.list()) == ({"artifact.staging_failed"}, [])


PIECES = st.sampled_from(["\n", "\r\n", "a", "\ufeff", "€" * 5, "🦆" * 9, "x" * 15])


@settings(max_examples=200)
@given(st.lists(PIECES, min_size=1, max_size=20).map("".join), st.integers(3, 40), st.data())
def test_a_streamed_text_has_the_pages_of_a_whole_one(text, part_bytes, draws):
    data = text.encode()
    entry = Entry("a", 1, "text/plain", len(data), f"{digest(data)}{part_bytes}", True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(line_pages, "PAGE_BYTES", 16)
        patch.setattr(line_index, "PAGE_BYTES", 16)
        patch.setattr(reading, "PIECE_BYTES", part_bytes)
        patch.setattr(reading, "part", lambda _, __, start, size: data[start : start + size])
        for _ in range(5):
            asked = [draws.draw(st.integers(1, most)) for most in (6, 4, 30)]
            assert line_index.page_of_streamed(None, entry, *asked) == line_pages.page_of(
                text, *asked
            )


def test_later_pages_do_not_read_the_file_again(monkeypatch):
    ctx = context({"a": "first\n" + "é" * 4 * MIB + "end"})
    assert read_file(ctx, "a", limit=1)["totalLines"] == 2
    reads = count_reads(ctx, monkeypatch)
    assert read_file(ctx, "a", offset=2, column=4 * MIB)["content"] == "éend"
    assert sum(reads) < 3 * MIB


def test_large_files_are_described_or_refused_unread(monkeypatch):
    ctx = context({"a.png": DATA, "b.csv": DATA, "c": "x" * 2 * MIB})
    reads = count_reads(ctx, monkeypatch)
    facts = {"sizeBytes": len(DATA), "contentHash": sha256(DATA), "binary": True, "version": 1}
    assert read_file(ctx, "a.png") == facts | {"path": "a.png", "mimeType": "image/png"}
    assert "not UTF-8" in read_file(ctx, "b.csv")["note"]
    assert code_of(edit_file, ctx, "a.png", "x", "y") == "artifact.not_text"
    with pytest.raises(StepwellError, match=r"too_large.*2,097,152 bytes.*read_file"):
        edit_file(ctx, "c", "x", "y")
    with pytest.raises(StepwellError, match=r"too_large.*split the text"):
        write_file(ctx, "c", "y" * 2 * MIB)
    assert write_file(ctx, "c", "small")["version"] == 2
    assert reads == []


def test_edits_keep_the_executable_bit():
    ctx = context()
    ctx.artifacts.write("run", "a", executable=True)
    edit_file(ctx, "run", "a", "b")
    write_file(ctx, "run", "c")
    assert [ctx.artifacts.read("run", version).executable for version in (2, 3)] == [True, True]

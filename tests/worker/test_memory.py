"""A process's bounds on staged and cached content."""

import os
import resource
import tempfile
import tracemalloc

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell import StepwellError
from stepwell_store.protocol.messages import Files, Write
from stepwell_worker.workspace import memory
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View
from tests.support.steps import KIB, MIB

LARGE = 20 * KIB


def attempt():
    staging = Staging(View("run", 0, [], lambda _: Files([]), None), MIB, MIB)
    return staging, Artifacts(staging)


def descriptors():
    return psutil.Process().num_fds()


@pytest.fixture
def allowance(monkeypatch):
    """Room for one large file."""
    monkeypatch.setattr(memory, "allowance", memory.Allowance(LARGE))
    return memory.allowance


contents = st.builds(
    lambda unit, times: unit * times,
    st.sampled_from(["a", "é", "\U0001f600", b"a", b"\xff"]),
    st.sampled_from([0, 1, 6 * KIB, LARGE]),
)


@given(st.lists(st.tuples(st.sampled_from("abc"), contents), max_size=8), st.integers(0, 3))
def test_content_is_the_same_wherever_it_was_kept(writes, room):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "allowance", memory.Allowance(room * LARGE))
        staging, files = attempt()
        infos = [files.write(path, content) for path, content in writes]
        expected = []
        for info, (path, content) in zip(infos, writes, strict=True):
            file = files.read(path, info.version)
            assert (file.text if isinstance(content, str) else file.data) == content
            expected.append(Write(path, content, info.mime_type))
        staging.seal()
        staging.discard()
        assert staging.changes() == expected
        staging.committed()
        assert memory.allowance.free == room * LARGE


def test_many_attempts_together_stay_within_the_allowance(monkeypatch):
    monkeypatch.setattr(memory, "allowance", memory.Allowance(2 * MIB))
    attempts = [attempt() for _ in range(8)]
    tracemalloc.start()
    try:
        for _, files in attempts:
            files.write("written", os.urandom(MIB))
        with attempts[0][1].checkout(write_back="*") as folder:
            for number in range(12):
                (folder / str(number)).write_bytes(bytes([number]) * MIB)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * MIB
    assert attempts[0][1].read("11").data == bytes([11]) * MIB


@pytest.mark.parametrize("ending", ["committed", "discarded", "dropped"])
def test_an_attempts_end_frees_its_memory_and_its_file(allowance, ending):
    before = descriptors()
    staging, files = attempt()
    for path in "ab":
        files.write(path, path * LARGE)
    assert (allowance.free, descriptors()) == (0, before + 1)
    if ending == "committed":
        staging.seal()
        staging.committed()
    elif ending == "discarded":
        staging.discard()
    else:
        del staging, files
    assert (allowance.free, descriptors()) == (LARGE, before)


def test_a_small_step_needs_no_disk_and_a_large_one_says_so(allowance, monkeypatch, tmp_path):
    allowance.take(LARGE)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    _, files = attempt()
    files.write("small", "x" * 4 * KIB)
    with pytest.raises(StepwellError, match=r"temporary folder: No such file.*TMPDIR"):
        files.write("large", "x" * LARGE)


def test_a_write_that_the_disk_takes_in_part_is_not_staged(allowance):
    allowance.take(LARGE)
    staging, files = attempt()
    files.write("a", "a" * LARGE)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (LARGE + KIB, usual[1]))
    try:
        with pytest.raises(StepwellError) as raised:
            files.write("b/c", "b" * LARGE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert raised.value.code == "artifact.staging_failed"
    files.write("b", "c" * LARGE)
    staging.seal()
    assert [write.content for write in staging.changes()] == ["a" * LARGE, "c" * LARGE]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_that_drops_its_copy_leaves_the_parents(allowance):
    allowance.take(LARGE)
    staging, files = attempt()
    files.write("a", "a" * LARGE)
    if not (child := os.fork()):
        staging.discard()
        os._exit(0)
    os.waitpid(child, 0)
    assert files.read("a").text == "a" * LARGE


def test_the_cache_drops_what_was_used_least_recently():
    cache = memory.Cache(2 * LARGE + KIB)
    cache.update({"a": b"a" * LARGE, "b": "b" * LARGE})
    assert cache.get("a")
    cache.update({"c": b"c" * LARGE})
    assert [key for key in "abc" if cache.get(key)] == ["a", "c"]

"""What a program can do to a checkout, on a real file system."""

import os
import shutil
import socket
import stat
import tempfile
from pathlib import Path

import pytest

from stepwell import StepwellError
from stepwell.testing import context
from stepwell_worker.workspace.folders import remove_folder


@pytest.fixture(autouse=True)
def no_folder_is_left(tmp_path, monkeypatch):
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    yield
    assert list((tmp_path / "temp").iterdir()) == []


def workspace(files=None, **options):
    return context(files, **options).artifacts


def state(files):
    return {file.path: (file.version, files.read(file.path).content) for file in files.list()}


def test_only_what_differs_is_staged():
    files = workspace({"same": "\ufeffa\r\n", "gone": "x", "bin": b"\xff", "empty": ""})
    files.write("typed.txt", "a", "application/x-own")
    with files.checkout(write_back="**") as folder:
        assert (folder / "same").read_bytes() == b"\xef\xbb\xbfa\r\n"
        (folder / "bin").write_bytes(b"\xff")
        (folder / "gone").unlink()
        (folder / "typed.txt").write_bytes(b"b\r\n")
        (folder / "Makefile").write_text("all:")
        (folder / "a.pdf").write_text("%PDF")
        (folder / "object").write_bytes(b"\0")
        (folder / "empty folder").mkdir()
    assert state(files) == {
        "Makefile": (1, "all:"),
        "a.pdf": (1, b"%PDF"),
        "bin": (1, b"\xff"),
        "empty": (1, ""),
        "object": (1, b"\0"),
        "same": (1, "\ufeffa\r\n"),
        "typed.txt": (2, "b\r\n"),
    }
    assert files.read("typed.txt").mime_type == "application/x-own"


def test_nothing_is_staged_without_write_back_or_after_an_exception():
    files = workspace({"a": "1"})
    with files.checkout() as folder:
        (folder / "a").rename(folder / "b")
    with pytest.raises(FileNotFoundError), files.checkout(write_back="**") as folder:
        (folder / "a").rename(folder / "b")
        (folder / "a").read_text()
    assert state(files) == {"a": (1, "1")}


def test_the_two_globs_are_independent():
    files = workspace(dict.fromkeys(["in/a", "in/b", "out/kept", "out/over", "out/same"], "1"))
    with files.checkout("in/**", write_back="out/**") as folder:
        assert list(folder.iterdir()) == [folder / "in"]
        (folder / "in/a").unlink()
        (folder / "in/b").write_text("2")
        (folder / "bad\nname").touch()
        (folder / "out").mkdir()
        (folder / "out/over").write_text("2")
        (folder / "out/same").write_text("1")
    unchanged = dict.fromkeys(["in/a", "in/b", "out/kept", "out/same"], (1, "1"))
    assert state(files) == unchanged | {"out/over": (2, "2")}


def test_files_and_folders_swap_places():
    files = workspace({"a": "file", "b/c": "inside"})
    with files.checkout(write_back="**") as folder:
        for old, new in (("a", "t"), ("b", "a"), ("t", "b")):
            (folder / old).rename(folder / new)
    assert state(files) == {"a/c": (1, "inside"), "b": (1, "file")}


def test_an_untouched_copy_does_not_undo_a_write_made_meanwhile():
    files = workspace({"a": "1", "b": "1"})
    with files.checkout(write_back="**") as folder:
        files.write("a", "2"), files.write("c", "1"), files.delete("b")
        (folder / "b").unlink()
    assert state(files) == {"a": (2, "2"), "c": (1, "1")}


def test_links_and_special_files_count_as_absent(tmp_path, monkeypatch):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "x").write_text("private")
    outside.chmod(0o500)
    files = workspace({"file": "1", "folder/x": "1", "kept": "1"})
    with files.checkout(write_back="**") as folder, socket.socket(socket.AF_UNIX) as listener:
        (folder / "file").unlink()
        (folder / "file").symlink_to(outside / "x")
        shutil.rmtree(folder / "folder")
        (folder / "folder").symlink_to(outside)
        (folder / "loop").symlink_to("loop")
        os.mkfifo(folder / "fifo")
        with monkeypatch.context() as patch:
            patch.chdir(folder)  # A socket's whole path may be too long to bind.
            listener.bind("socket")
    assert state(files) == {"kept": (1, "1")}
    assert ((outside / "x").read_text(), stat.S_IMODE(outside.stat().st_mode)) == ("private", 0o500)


def replace_with_link(folder):
    folder.rename(folder.with_name("moved"))
    folder.symlink_to("moved")


def touch(*names):
    return lambda folder: [(folder / name).touch() for name in names]


def sparse(folder):
    with (folder / "z").open("wb") as file:
        file.truncate(2**40)


@pytest.mark.parametrize(
    ("program", "code"),
    [
        (touch("z\n"), "artifact.invalid_path"),
        (touch("z\\y"), "artifact.invalid_path"),
        (touch("z:drive"), "artifact.invalid_path"),
        (touch(os.fsdecode(b"z\xff")), "artifact.invalid_path"),
        (touch("z\u00e9", "ze\u0301"), "artifact.path_conflict"),
        (touch("unseen"), "artifact.path_conflict"),
        (touch(*map(str, range(999))), "step.too_large"),
        (sparse, "artifact.too_large"),
        (shutil.rmtree, "artifact.checkout_failed"),
        (replace_with_link, "artifact.checkout_failed"),
    ],
)
def test_a_refusal_stages_nothing(program, code):
    files = workspace({"a": "1", "b": "1", "unseen/c": "1"})
    before = state(files)
    with pytest.raises(StepwellError) as caught, files.checkout("*", write_back="**") as folder:
        (folder / "a").unlink()
        (folder / "b").write_text("2")
        program(folder)
    assert (caught.value.code, state(files)) == (code, before)


def test_a_decomposed_name_is_the_same_file():
    files = workspace({"\u00e9/a": "1"})
    with files.checkout(write_back="\u00e9/**") as folder:
        (folder / "\u00e9").rename(folder / "e\u0301")
        (folder / "e\u0301/b").write_text("2")
    assert state(files) == {"\u00e9/a": (1, "1"), "\u00e9/b": (1, "2")}


@pytest.mark.parametrize(
    ("path", "write_back", "problem"),
    [("n" * 300, None, "checkout_failed.*shorter names"), ("a", "{", "invalid_glob")],
)
def test_a_checkout_that_cannot_work_is_refused_before_the_program_runs(path, write_back, problem):
    with pytest.raises(StepwellError, match=problem):
        workspace({path: ""}).checkout(write_back=write_back).__enter__()


@pytest.mark.parametrize("names", [("A", "a"), ("A/x", "a/y")])
def test_names_that_a_file_system_folds_together_are_refused(names, monkeypatch):
    join = Path.__truediv__
    with monkeypatch.context() as patch, pytest.raises(StepwellError, match="path_conflict"):
        patch.setattr(Path, "__truediv__", lambda left, right: join(left, right.lower()))
        workspace(dict.fromkeys(names, "")).checkout().__enter__()


def test_the_deepest_path_is_laid_out_and_read_back():
    path = "d/" * 511 + "f"
    files = workspace({path: "1"})
    with files.checkout(write_back="**") as folder:
        (folder / path).write_text("2")
    assert state(files) == {path: (2, "2")}


def test_locked_folders_are_removed(monkeypatch):
    """Permissions do not bind root, so root does this as another user."""
    monkeypatch.setattr(tempfile, "tempdir", None)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with workspace({"a/b/c": "1"}).checkout() as folder:
            for name, mode in (("a/b/c", 0o400), ("a/b", 0), ("a", 0o500), (".", 0o500)):
                (folder / name).chmod(mode)
    finally:
        os.seteuid(user)
    was_left = folder.parent.exists()
    remove_folder(folder.parent)
    assert not was_left

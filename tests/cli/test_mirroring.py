"""Deletions and executable bits, both ways."""

import os
import random
import shutil
import subprocess

import pytest

from stepwell.cli.transfer.push import Push
from tests.cli.test_in_a_repository import git, own_settings, repository  # noqa: F401
from tests.cli.test_push_and_pull import MIB, held, lay, pull, quietly


@pytest.fixture
def files(client, name):
    return client.threads.workspace(client.threads.create(name).id)


@pytest.fixture
def push(client, name):
    return lambda folder, **how: Push(client, name, folder / "db", quietly).run(folder, **how)


def tree(folder):
    git(folder, "add", "--all")
    return subprocess.check_output(["git", "write-tree"], cwd=folder)


def failures(done):
    return {each.path: each.reason for each in done.left_out if each.failed}


def test_a_repository_comes_back_as_if_changed_by_hand(sh, client, name, push, tmp_path):
    chance = random.Random(2)
    start = {"run.sh": b"true\n", "tool": b"true\r\n", "old/deep/a.md": b"a\n", "swap": b"file\n"}
    start |= {"logo.png": chance.randbytes(999), "film": chance.randbytes(2 * MIB), "dir/a": b"1"}
    source = repository(tmp_path / "source", start)
    (source / "run.sh").chmod(0o755)
    tree(source)
    by_hand, patched = (shutil.copytree(source, tmp_path / each) for each in ("hand", "patched"))
    push(source)

    written = {"new/a.md": b"a\n", "swap/in": b"", "dir": b"2", "logo.png": chance.randbytes(99)}
    modes = [
        {"path": p, "content": start[p], "executable": p == "tool"} for p in ("run.sh", "tool")
    ]
    entries = [{"path": path, "content": data} for path, data in written.items()]
    script = [
        {"type": "artifact.delete", "paths": ["old/deep/a.md", "swap", "dir/a"]},
        {"type": "artifact.write", "files": entries + modes},
    ]
    run = client.runs.wait(client.runs.create(script, thread_id=name).id)
    subprocess.run("rm -r old swap dir; chmod -x run.sh; chmod +x tool", shell=True, cwd=by_hand)
    lay(by_hand, written)

    assert sh.json("pull", source, "--thread", name, "--delete")["deleted"] == [
        *("dir/a", "old/deep/a.md", "swap")
    ]
    assert not (source / "old").exists()
    subprocess.run(["git", "apply"], cwd=patched, input=sh("diff", "--run", run.id).stdout)
    assert tree(source) == tree(patched) == tree(by_hand)

    subprocess.run("rm -r swap dir new; chmod +x run.sh; chmod -x tool", shell=True, cwd=by_hand)
    done = push(lay(by_hand, start), delete=True)
    assert (done.deleted, done.unchanged) == (["dir", "new/a.md", "swap/in"], 1)
    pull(client.threads.workspace(name), source, False, delete=True)
    assert tree(source) == tree(by_hand) != tree(patched)


@pytest.mark.parametrize("with_git", [True, False])
def test_push_deletes_only_what_it_would_have_pushed(files, push, with_git, client, name, tmp_path):
    safe = [
        "here.log",
        "no/such.log",
        "dist/a",
        "link",
        "linked/a",
        ".git/x",
        "a/.stepwell/x",
        "db",
    ]
    entries = [{"path": path, "content": ""} for path in [*safe, "gone", "a/b/:gone *"]]
    run = client.runs.create([{"type": "artifact.write", "files": entries}], thread_id=name)
    client.runs.wait(run.id).result()
    source = lay(tmp_path / "source", {".gitignore": b"*.log\ndist/\n", "here.log": b"", "db": b""})
    (source / "link").symlink_to("db")
    (source / "linked").symlink_to(tmp_path)
    if with_git:
        git(source, "init")
    assert push(source).deleted == []
    assert push(source, delete=True).deleted == ["a/b/:gone *", "gone"]
    assert {file.path for file in files.list()} == {*safe, ".gitignore"}


def test_nothing_is_deleted_where_git_cannot_list(files, push, tmp_path):
    files.write("theirs", "x")
    source = lay(repository(tmp_path / "source", ["mine"]), {".git/index": b"damaged"})
    for done in push(source, delete=True), pull(files, source, True, delete=True):
        assert (done.deleted, list(failures(done))) == ([], ["."])


def test_pull_loses_nothing_unless_forced_and_never_what_push_leaves_out(files, push, tmp_path):
    start = {".gitignore": b"*.env\n", "old": b"1", "edited": b"2", "gone": b"3", "d/edited": b"4"}
    push(source := lay(tmp_path / "source", start))
    files.write(".gitignore", "*.key\n")
    for path in "old", "edited", "cache":
        files.write(path, "theirs")
    for path in "gone", "d/edited":
        files.delete(path)
    mine = dict.fromkeys(["edited", "d/edited", "new"], b"mine")
    safe = dict.fromkeys(["a.env", "a.key", ".git/x", "db", "db-wal", "a\\b", "cache/a.key"], b"3")
    lay(source, mine | safe)
    (source / "link").symlink_to(lay(tmp_path / "outside", {"a": b"3"}))
    (source / "empty").mkdir()

    done = pull(files, source, False, delete=True)
    assert (done.written, done.deleted) == ([".gitignore", "old"], ["gone"])
    assert failures(done).keys() == {*mine, "cache"}
    assert failures(done)["new"].endswith("every version in the thread; --force deletes it")
    assert held(source).items() >= (mine | safe).items()

    lay(source, {".gitignore": b"*.env\n"})
    assert pull(files, source, True, delete=True).deleted == ["d/edited", "new"]
    assert held(source).items() >= safe.items()
    assert [(source / each).exists() for each in ("d", "empty", "link/a")] == [False, True, True]


def test_a_mode_is_cleared_only_if_the_thread_knows_of_it(files, push, tmp_path):
    files.write("a", "1")
    files.write("b", "1", executable=True)
    files.write("b", "1", executable=False)
    folder = repository(tmp_path / "folder", {"a": b"1", "b": b"1"})
    for path in "ab":
        (folder / path).chmod(0o750)
    assert pull(files, folder, False).written == ["b"]
    assert [(folder / path).stat().st_mode & 0o777 for path in "ab"] == [0o750, 0o640]
    git(folder, "config", "core.fileMode", "false")
    assert push(folder).written == []
    assert pull(files, folder, False, delete=True).written == ["a"]
    assert not os.access(folder / "a", os.X_OK)


def test_a_file_over_the_limit_fails_alone(files, push, tmp_path):
    done = push(lay(tmp_path / "source", {"huge": bytes(10 * MIB), "small": b""}))
    assert done.written == ["small"]
    assert "max_file_bytes" in failures(done)["huge"]

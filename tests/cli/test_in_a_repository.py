"""`push` and `diff` beside git itself."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from stepwell.cli.transfer.push import Push
from tests.cli.test_push_and_pull import held, lay, quietly

GUIDE = Path(__file__).parents[2] / "docs" / "history.md"


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def repository(folder, files):
    git(lay(folder, dict.fromkeys(files, b"x") if isinstance(files, list) else files), "init")
    return folder


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    lay(tmp_path / "home", {"git/ignore": b"*.swp\n"})
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


@pytest.fixture
def push(client, tmp_path):
    def push(folder):
        done = Push(client, client.threads.create().id, tmp_path / "db", quietly).run(folder)
        return done.written, {each.path: each.reason for each in done.left_out}

    return push


@pytest.fixture
def top(tmp_path):
    files = ["src/a.py", "src/é [1].py", "src/mine.env", "src/a.swp", "src/a.log", "gone.txt"]
    files += ["kept.log", "dist/deep/a.js", "dist/deep/a.log", "conf/shared", "conf/secret"]
    top = repository(tmp_path / "top", files)
    lay(top, {".gitignore": b"*.log\ndist/\nconf/\n", ".git/info/exclude": b"mine.env\n"})
    git(top, "add", "--force", "kept.log", "conf/shared", "gone.txt")
    (top / "gone.txt").unlink()
    (top / "empty").mkdir()
    return top


def test_push_takes_what_git_tracks_or_would_add(top, push):
    written, left_out = push(top)
    assert written == [".gitignore", "conf/shared", "kept.log", "src/a.py", "src/é [1].py"]
    ignored = ["conf/secret", "dist/", "src/a.log", "src/a.swp", "src/mine.env"]
    assert left_out == {".git/": "never pushed"} | dict.fromkeys(ignored, "ignored by git")


def test_a_subfolder_keeps_the_rules_even_from_a_hook(top, push, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(top / ".git"))
    assert push(top / "src")[0] == ["a.py", "é [1].py"]


def test_an_ignored_folder_is_pushed_when_asked_for_unless_git_tracks_part_of_it(top, push):
    assert push(top / "dist")[0] == ["deep/a.js", "deep/a.log"]
    assert push(top / "dist/deep")[0] == ["a.js", "a.log"]
    assert push(top / "conf")[0] == ["shared"]
    assert push(lay(top / "only", {"mine.env": b"x"}))[0] == []


def test_a_submodule_and_a_nested_repository_have_their_own_rules(top, push, tmp_path):
    library = repository(tmp_path / "library", ["lib.log"])
    git(library, "add", ".")
    git(library, "commit", "-m", "Start")
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor/sub")
    lay(top, {".git/modules/vendor/sub/info/exclude": b"own\n", "vendor/sub/own": b"x"})
    nested = repository(top / "vendor/nested", ["new.log", "own"])
    lay(nested, {".git/info/exclude": b"own\n"})
    assert push(top / "vendor")[0] == ["nested/new.log", "sub/lib.log"]


def test_a_repository_inside_a_plain_folder_is_asked_too(top, push):
    assert [path for path in push(top.parent)[0] if path.startswith("top/src/")] == [
        "top/src/a.py",
        "top/src/é [1].py",
    ]


def test_nothing_is_pushed_from_a_repository_that_git_cannot_read(top, push):
    (top / ".git/index").write_bytes(b"damaged")
    written, left_out = push(top)
    assert written == []
    assert re.match("git cannot list its files: .*index", left_out["."])


def test_another_users_repository_is_pushed_by_its_own_rules(top, push, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert push(top / "src")[0] == ["a.py", "a.swp", "é [1].py"]


def test_without_git_the_repositorys_own_rules_still_hold(top, push, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "home"))
    assert push(top / "src")[0] == ["a.py", "a.swp", "é [1].py"]


@pytest.mark.parametrize("place", [".", "my app/src"])
def test_the_guides_command_applies_a_patch_anywhere(place, client, name, tmp_path):
    (command,) = re.findall(r"^stepwell diff .*\|\s+(git .*)$", GUIDE.read_text("utf-8"), re.M)
    top = repository(tmp_path / "top", {f"{place}/a.md": b"one\n"})
    files = client.threads.workspace(client.threads.create(name).id)
    files.write("a.md", "one\n")
    start = files.versions()[0].run_id
    files.write("a.md", "two\n")
    files.write("d/b.md", "new\n")
    whole = files.patch(start)
    files.write("a.md", "three\n")
    for patch in whole, files.diff("a.md", 2, 3):
        subprocess.run(command, shell=True, cwd=top / place, input=patch.encode(), check=True)
    found = {path: data for path, data in held(top / place).items() if path.endswith(".md")}
    assert found == {"a.md": b"three\n", "d/b.md": b"new\n"}

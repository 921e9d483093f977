"""Git histories, one commit a run. REPLAY_COMMITS sets how many of this project's own."""

import io
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.deployment import Deployment
from tests.support.steps import MIB, file, write_all

PROJECT = Path(__file__).parents[2]
AWKWARD = [
    {"empty": b"", "crlf.txt": b"a\r\nb\r\n", "open": b"no end", "x": b"file\n", "b.png": b"\xff"},
    {"empty": b"now\n", "crlf.txt": b"a\r\nc\nd\r", "open": b"no end\n", "x": None, "x/y": b"in\n"},
    {"empty": b"", "a b/é 日本.md": b"\xef\xbb\xbfmarked\n", 'q"uote': b"", "b.png": b"\xfe\0"},
    {"empty": None, "x/y": None, "x": b"back", "naïve.txt": b"-- a\n\x0c\xe2\x80\xa8\n", "é": b""},
    {"big.txt": b"line\n" * (MIB // 4), "a b/é 日本.md": b"plain", "b.png": None, "é": None},
    {"big.txt": b"small\n", "open": b"\xff", 'q"uote': None, "crlf.txt": None},
    {"big.txt": b"smaller\n", "open": b"text again\n"},
]


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    settings = f"[artifacts]\nmax_write_bytes = {2 * MIB}\n"
    with Deployment(tmp_path_factory.mktemp("replay"), settings=settings) as deployment:
        yield deployment.start().api


def git(folder, *arguments, given=None):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    env["GIT_CEILING_DIRECTORIES"] = str(folder.parent)
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *options, "-c", f"safe.directory={folder}", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=env, input=given, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}


def lay(folder, files):
    for path, data in files.items():
        target = folder / path
        if data is None:
            target.unlink()
            continue
        if target.is_dir():
            shutil.rmtree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(data)


def replay(api, repository, folder, most=None):
    thread, before = api.thread(), {}
    folder.mkdir()
    commits = git(repository, "rev-list", "--reverse", "--first-parent", "HEAD").decode().split()
    for commit in commits[:most]:
        tree = unzipped(git(repository, "archive", "--format=zip", "-0", commit))
        gone = sorted(before.keys() - tree.keys())
        written = {path: data for path, data in tree.items() if before.get(path) != data}
        run = api.run(
            {"type": "artifact.delete", "paths": gone},
            write_all(file(path, as_typed(data)) for path, data in written.items()),
            threadId=thread,
        )
        assert unzipped(api.workspace(run).get("/archive").content) == tree, commit

        patch = api.workspace(run).get("/changes", format="patch").content
        git(folder, "apply", "--allow-empty", given=patch)
        files = (each for each in folder.rglob("*") if each.is_file())
        assert {each.relative_to(folder).as_posix(): each.read_bytes() for each in files} == tree
        before = tree


def as_typed(data):
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def test_a_history_of_awkward_files(roomy, tmp_path):
    (repository := tmp_path / "repository").mkdir()
    git(repository, "init")
    for files in AWKWARD:
        lay(repository, files)
        git(repository, "add", "--all")
        git(repository, "commit", "--message", "Change")
    replay(roomy, repository, tmp_path / "patched")


@pytest.mark.skipif(not (PROJECT / ".git").exists(), reason="not a git checkout")
def test_this_projects_history(roomy, tmp_path):
    replay(roomy, PROJECT, tmp_path / "patched", int(os.environ.get("REPLAY_COMMITS", "25")))

"""A checkout's large files, modes and `.gitignore` rules."""

import os
import random
import subprocess

import pytest

from stepwell.testing import context
from stepwell_store.protocol.messages import Attach, Copy, Write

MIB = 2**20


def staged(files):
    files._staging.seal()
    return {change.path: type(change) for change in files._staging.changes()}


def test_only_new_content_travels_and_large_content_as_a_stream():
    files = context(dict.fromkeys(["same", "mode", "edit"], "x" * 2 * MIB) | {"s": "s"}).artifacts
    with files.checkout(write_back="**") as folder:
        for name in "mode", "s":
            (folder / name).chmod(0o700)
        (folder / "edit").write_text("y" * 2 * MIB)
        (folder / "text").write_text("z" * 2 * MIB)
        (folder / "binary").write_text("z" * 2 * MIB + "\0")
    assert {file.path for file in files.list() if file.executable} == {"mode", "s"}
    kinds = [type(files.read(path).content) for path in ("edit", "text", "binary")]
    assert kinds == [str, str, bytes]
    new = dict.fromkeys(["edit", "text", "binary"], Attach)
    assert staged(files) == new | {"mode": Copy, "s": Copy}


def test_what_would_pass_the_steps_limit_is_streamed_and_a_write_still_fits():
    files = context().artifacts
    with files.checkout(write_back="**") as folder:
        for number in range(34):
            (folder / f"{number:02}").write_bytes(bytes(MIB))
    files.write("report", bytes(MIB))
    assert list(staged(files).values()) == [Write] * 31 + [Attach] * 3 + [Write]


def test_a_mode_changes_only_where_the_program_changed_it():
    files = context({"a": "1", "b": "1"}).artifacts
    files.write("unseen", "1", executable=True)
    with files.checkout("?", write_back="**") as folder:
        files.write("a", "meanwhile")
        files.write("b", "1", executable=True)
        (folder / "a").chmod(0o755)
        for name in "b", "unseen":
            (folder / name).write_text("2")
    found = {file.path: (files.read(file.path).text, file.executable) for file in files.list()}
    assert found == {"a": ("meanwhile", True), "b": ("2", True), "unseen": ("2", True)}


def lay(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


WORDS = r"""
    * ** *.o !*.o a a/ /a /a/ !a !a/ !*/ a/* a/** a/**/ a/b !a/b **/b **/b/ a/**/x !x /x b/x
    */x /* /** !**/x.o ? [ab] [!a] x.[n-p] #x \#x \!x é **/ a/**/b/** [ x\ / ! x**"""
RULES = [*WORDS.split(), "x  ", "x\\ ", "x\\  ", " x", "x\r", "", "*a" * 30 + "*b"]
FOLDERS = ["", "a/", "b/", "a/a/", "a/b/", "b/b/", "a/b/é/"]
NEW = {f + name: "new" for f in FOLDERS for name in ["x", "x.o", "#x", "!x", "x ", "a" * 80]}


@pytest.mark.parametrize("seed", range(160, 190))
def test_gitignore_leaves_out_what_git_does(seed, tmp_path):
    chance = random.Random(seed)
    held = {f"{f}.gitignore": "\n".join(chance.sample(RULES, 3)) + "\n" for f in FOLDERS[:2]}
    held |= dict.fromkeys(chance.sample(sorted(NEW), 3), "old")
    made = NEW | {"b/.gitignore": "\n".join(chance.sample(RULES, 2)) + "\n"}

    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, env=env, text=True)

    lay(tmp_path, held)
    git("init", "-q", "--template=")
    git("add", "--force", ".")
    lay(tmp_path, made)
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]

    files = context(held).artifacts
    with files.checkout(chance.choice([None, "**/x*"]), "**", gitignore=True) as folder:
        lay(folder, made | {".git/HEAD": "ref"})
    found = {file.path: files.read(file.path).text for file in files.list()}
    assert found == {path: (held | made)[path] for path in listed}


@pytest.mark.parametrize(
    ("write_back", "rules", "added"),
    [("**", "b", ["a"]), ("**", None, ["a", "b"]), ("?", "b", ["b"]), ("?", None, ["b"])],
)
def test_a_change_to_the_rules_counts_if_it_is_written_back(write_back, rules, added):
    files = context({".gitignore": "a"}).artifacts
    with files.checkout(write_back=write_back, gitignore=True) as folder:
        lay(folder, {"a": "", "b": "", ".gitignore": rules or ""})
        if rules is None:
            (folder / ".gitignore").unlink()
    assert [file.path for file in files.list("?")] == added


def test_an_ignored_folder_may_hold_anything():
    files = context({".gitignore": "cache/"}).artifacts
    with files.checkout(write_back="**", gitignore=True) as folder:
        lay(folder, {"cache/back\\slash": "", "venv/.gitignore": "*", "venv/new\nline": ""})
    assert staged(files) == {}

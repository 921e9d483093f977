"""Git makes the same tree of a patch as of the changes themselves."""

import os
import random
import shutil
import subprocess

import pytest

from tests.support import parked
from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.steps import MIB, call, write

# `d` and `d/e` are files at some times and folders at others.
NAMES = ["d", "d/e", "d/e/f.txt", "d/g.png", "run.sh", "my notes/a b.txt", '図 "v2".md', "é/ü"]
NAMES += ["it's.txt", " edge ", "-x.txt", "#a.txt", "a b/b c.bin", "dev/null", "*.txt"]
LINES = [b"a\n", b"b\n", b"c\r\n", b"\n", b"\r", b"-- a/x\n", b"\\ x\n", b"# y \n", "é".encode()]
TOOLS = """

@tool(approval="changes")
def change(ctx: Context, gone: list[str], files: list[tuple[str, str, bool]]) -> None:
    for path in gone:
        ctx.artifacts.delete(path)
    for path, digits, executable in files:
        ctx.artifacts.write(path, bytes.fromhex(digits), executable=executable)
"""


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    files = {"tools.py": parked.FILES["tools.py"] + TOOLS}
    with Deployment(tmp_path_factory.mktemp("patches"), files=files) as server:
        yield server.start().api


class Repository:
    """`files` maps each path to its bytes and whether it is executable."""

    def __init__(self, folder):
        self.folder = folder / "files"
        self.folder.mkdir(parents=True)
        self.env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        self.env |= {"GIT_DIR": str(folder / "git"), "GIT_WORK_TREE": str(self.folder)}
        self.git("init", "--template=")

    def git(self, *arguments, given=b""):
        command = ["git", *arguments]
        done = subprocess.run(
            command, input=given, cwd=self.folder, env=self.env, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def tree(self):
        self.git("add", "--all")
        return self.git("write-tree")

    def lay_out(self, files):
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        for path, (data, executable) in files.items():
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).write_bytes(data)
            (self.folder / path).chmod(0o755 if executable else 0o644)
        return self.tree()

    def check(self, before, after, patch):
        new, old = self.lay_out(after), self.lay_out(before)
        self.git("apply", "--index", given=patch)
        assert self.git("write-tree") == new
        self.lay_out(before)
        self.git("apply", given=patch)
        assert self.tree() == new
        return old


def content(rng, like=b""):
    match rng.randrange(6):
        case 0:
            return b""
        case 1 | 2:
            return rng.randbytes(rng.randrange(200))
    at = rng.randint(0, len(like))
    return like[:at] + b"".join(rng.choices(LINES, k=rng.randrange(20))) + like[at + 3 :]


def changed(rng, before):
    files = dict(before)
    for path in rng.sample(NAMES, 10):
        data, executable = files.pop(path, (b"", False))
        match rng.choice(["edit", "edit", "mode", "both", "delete", "move"]):
            case "edit":
                data = content(rng, data)
            case "mode":
                executable = not executable
            case "both":
                data, executable = content(rng, data), not executable
            case "move":
                path = rng.choice(NAMES)
            case "delete":
                continue
        for other in list(files):
            if other.startswith(f"{path}/") or path.startswith(f"{other}/"):
                del files[other]
        files[path] = data, executable
    return files


@pytest.mark.parametrize("seed", range(int(os.environ.get("PATCH_SEEDS", "4"))))
def test_a_patch_of_any_changes_gives_the_same_tree(api, thread, tmp_path, seed):
    rng, repository, before = random.Random(seed), Repository(tmp_path), {}
    for _ in range(6):
        after = changed(rng, before)
        written = [(p, f[0].hex(), f[1]) for p, f in after.items() if f != before.get(p)]
        run = api.submit(
            call("change", gone=[*before - after.keys()], files=written), threadId=thread
        )
        (asked,) = api.wait_for_event(run, "approval.requested")
        held = api.get(f"/v1/approvals/{asked['approvalId']}/patch").content
        body(api.post(f"/v1/approvals/{asked['approvalId']}", {"decision": "approve"}))
        assert api.workspace(api.completed(run)).get("/changes", format="patch").content == held
        repository.check(before, after, held)
        before = after
    repository.check({}, after, api.workspace(thread).get("/changes", format="patch").content)


def test_files_up_to_8_mib_are_in_a_patch_and_larger_ones_are_named(api, thread, tmp_path):
    files, repository = api.workspace(thread), Repository(tmp_path)

    def put(changes):
        for path, (data, executable) in changes.items():
            route = f"{files.route}/files/{path}?executable={executable}"
            run = body(api.http.put(route, content=data), 202)
        return api.completed(run)["runId"]

    text, over = b"line\n" * (MIB // 4), bytes(8 * MIB + 1)
    before = {"a.txt": (text, False), "mode": (over, False), "noise": (b"\xff", True)}
    after = {"a.txt": (text + b"more", False), "mode": (over, True), "most": (over[1:], False)}
    after["noise"] = random.Random(0).randbytes(100_000), True
    since = put(before)
    put(after | {"over": (over, False), "over.txt": (over, False)})

    patch = files.get("/changes", format="patch", since=since).content
    assert patch.endswith(
        b"# Binary file, added, not in this patch: over\n"
        b"# File too large to diff, added, not in this patch: over.txt\n"
    )
    old = repository.check(before, after, patch)
    repository.git("apply", "--reverse", given=patch)
    assert repository.tree() == old


def test_a_new_media_type_alone_is_nothing_to_git(api, thread):
    api.run(write("a", b"\xff", "image/png"), threadId=thread)
    files = api.workspace(api.run(write("a", b"\xff", "image/gif"), threadId=thread))
    assert len(body(files.get("/changes"))["changes"]) == 1
    assert files.get("/changes", format="patch").content == b""

"""`upload`, `download`, `cat`, `rm`, `undo` and `fork`."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from stepwell import Client, StepwellError
from stepwell.cli import attachments
from stepwell.cli.output import Output
from tests.cli.test_push_and_pull import MIB, lay
from tests.support.steps import call
from tests.support.waiting import wait_for

TEXT = "é\x1b[2J\r\n".encode() + b"a line\n" * 200_000


def test_one_large_file_goes_in_and_comes_out(sh, client, name, tmp_path):
    where = "--thread", name
    (lay(tmp_path, {"in/notes": TEXT}) / "in/notes").chmod(0o755)
    assert "1.4/1.4 MB" in sh.on_terminal("upload", tmp_path / "in/notes", *where)
    assert sh("upload", "-", "raw", *where, input=b"\0" + TEXT).stdout.split()[:2] == [b"raw", b"1"]
    types = [file.mime_type for file in client.threads.workspace(name).list()]
    assert types == ["text/plain", "application/octet-stream"]

    assert sh("cat", "raw", *where).stdout == b"\0" + TEXT
    shown = sh.on_terminal("cat", "notes", *where)
    assert shown == "é\\x1b[2J\r\n" + "a line\r\n" * 200_000
    sh("download", "notes", tmp_path, *where)
    assert (tmp_path / "notes").read_bytes() == TEXT
    assert os.access(tmp_path / "notes", os.X_OK)
    assert b"--force" in sh("download", "raw", tmp_path / "notes", *where, status=1).stderr


def test_a_wrong_token_stops_an_endless_upload(server):
    with Client(server.url, token="wrong") as client, pytest.raises(StepwellError, match=r"auth\."):
        client.uploads.create("/dev/zero")


def test_a_signals_files_become_uploads_when_they_must(client, name, tmp_path):
    sources = {"small": b"1", "medium": TEXT, "large": bytes(8 * MIB + 1)}
    files = [attachments.parse(f"{path}={lay(tmp_path, sources) / path}") for path in sources]
    client.threads.create(name)

    def write(entries):
        run = client.runs.create([{"type": "artifact.write", "files": entries}], thread_id=name)
        assert ["uploadId" in entry for entry in entries] == [False, True, True]
        client.runs.wait(run.id).result()

    attachments.send(client, Output(), files, write)
    stored = {path: client.threads.workspace(name).read(path).content for path in sources}
    assert stored == {"small": "1", "medium": TEXT.decode(), "large": sources["large"]}


def test_rm_undo_and_fork(sh, client, name):
    files = client.threads.workspace(client.threads.create(name).id)

    def present(thread=name):
        return [file.path for file in client.threads.workspace(thread).list()]

    for path in "a", "d/b", "d/c", "d2":
        files.write(path, path)
    assert b"-r deletes" in sh("rm", "a", "d", "--thread", name, status=1).stderr
    removal = sh.json("rm", "-r", "a", "d/", "--thread", name)["runId"]
    assert present() == ["d2"]
    assert present(sh("fork", removal).stdout.decode().strip()) == ["d2"]

    files.write("a", "again")
    files.write("later", "")
    assert b"changed 'a'. --force" in sh("undo", removal, status=1).stderr
    sh("undo", removal, "--force")
    assert (present(), files.read("a").text) == (["a", "d/b", "d/c", "d2", "later"], "a")
    assert sh("undo", removal, "--all").stdout == b"deleted\tlater\t2\n"


def test_undo_spares_what_an_unfinished_run_goes_on_to_write(sh, client, name, tmp_path):
    def write(path):
        return {"type": "artifact.write", "files": [{"path": path, "content": path}]}

    files = client.threads.workspace(client.threads.create(name).id)
    first = client.runs.wait(client.runs.create([write("a")], thread_id=name).id)
    client.runs.create([call("hold", file=str(tmp_path / "go")), write("b")], thread_id=name)
    with ThreadPoolExecutor(1) as pool:
        forced = pool.submit(sh, "undo", first.id, "--force")
        try:
            wait_for(lambda: len(list(client.runs.list(thread_id=name))) == 3, "the undo's run")
            assert b"run.unfinished" in sh("undo", first.id, status=1, timeout=20).stderr
        finally:
            (tmp_path / "go").touch()
        forced.result()
    assert [file.path for file in files.list()] == ["b"]


def test_damage_in_the_middle_of_a_download_is_one_clear_error(alone):
    lay(alone.folder.parent / "source", {"a.txt": b"first", "b.bin": os.urandom(3 * MIB)})
    alone("push", "../source", "--thread", "t")
    with closing(sqlite3.connect(alone.folder / ".stepwell/stepwell.db")) as db, db:
        last = "SELECT blob FROM chunks ORDER BY start DESC LIMIT 1"
        db.execute(f"UPDATE blobs SET data = zeroblob(length(data)) WHERE id = ({last})")
    (line,) = alone("download", "b.bin", "--thread", "t", status=1).stderr.splitlines()
    assert line.startswith(b"error: store.damaged")
    assert not (alone.folder / "b.bin").exists()
    done = alone("diff", "--thread", "t", status=3)
    (line,) = done.stderr.splitlines()
    assert (done.stdout, b"`stepwell verify`" in line) == (b"", True)

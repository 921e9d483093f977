import gzip
import io
import os
import zipfile
from datetime import timedelta

import pytest

from stepwell import Change, Match, StepwellError
from tests.client.proxy import answer
from tests.support.steps import call

LOST = 0


def last_run(client, thread):
    return next(client.runs.list(thread_id=thread.id)).id


def test_change_undo_and_fork(client):
    files = client.threads.workspace((thread := client.threads.create()).id)
    files.write("a", "one\r\n", if_version=0)
    good = last_run(client, thread)
    with pytest.raises(StepwellError, match="version_conflict"):
        files.write("a", "lost", if_version=0)
    assert files.delete("a").version == 2
    bad = last_run(client, thread)
    assert [(v.deleted, v.size_bytes) for v in files.versions()] == [(False, 5), (True, None)]
    assert client.runs.workspace(bad).changes() == [Change("a", "deleted", 1, 2)]
    assert files.patch(since=good).endswith("-one\r\n")
    assert [each.version for each in files.restore(before_run_id=bad, paths="a")] == [3]
    assert (files.changes(good), files.patch(good), files.restore(good)) == ([], "", [])
    assert files.restore(bad, paths=[]) == []

    fork = client.threads.workspace(client.threads.fork(good).id)
    client.threads.delete(thread.id)
    assert fork.search("e$") == [Match("a", 1, "one")]
    with pytest.raises(StepwellError, match=r"thread\.not_found"):
        client.threads.delete(thread.id)
    with pytest.raises(StepwellError, match=r"request\.invalid"):
        client.threads.fork(None)


def test_a_search_fetches_every_page(client):
    files = client.threads.workspace(client.threads.create().id)
    files.write("a", "x\n" * 2100)
    assert [match.line for match in files.search("x")] == list(range(1, 2101))
    assert len(files.search("x", limit=1001)) == 1001


def test_lost_answers_to_forks_deletions_and_pruning(connect, proxy, client):
    flaky, run = connect(proxy.url), client.runs.wait(client.runs.create([call("echo")]).id)
    proxy.faults += [LOST]
    fork = flaky.threads.fork(run.id)
    proxy.faults += [LOST]
    with pytest.raises(StepwellError, match=r"thread\.exists"):
        flaky.threads.fork(run.id, client.threads.create().id)
    assert fork.id in client.prune(timedelta(0), dry_run=True).threads
    for kind, name in (flaky.threads, fork.id), (flaky.runs, run.id):
        proxy.faults += [LOST]
        kind.delete(name)
        with pytest.raises(StepwellError, match="not_found"):
            kind.get(name)
    proxy.faults += [LOST]
    with pytest.raises(StepwellError, match=r"client\.unreachable"):
        flaky.prune(3600)
    assert flaky.prune(3600).threads == []


def test_an_archive_that_breaks_off_is_whole_or_an_error(connect, proxy, client, tmp_path):
    thread, data, target = client.threads.create(), os.urandom(200_000), tmp_path / "a.zip"
    client.threads.workspace(thread.id).write("é.bin", data)
    whole = client.threads.workspace(thread.id).archive()
    assert zipfile.ZipFile(io.BytesIO(whole)).read("é.bin") == data
    files = connect(proxy.url, retries=1).threads.workspace(thread.id)
    proxy.faults += [100_000]
    files.archive(to=target)
    for faults, code in ([100_000] * 2, "unreachable"), ([answer(200, b"<html>")], "bad_response"):
        proxy.faults += faults
        with pytest.raises(StepwellError, match=code):
            files.archive(to=str(target))
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [whole]

    proxy.faults += [100_000, 2**40, 100_000]
    (file := io.BytesIO()).write(b"before")
    files.archive(to=file)
    assert file.getvalue() == b"before" + whole
    with gzip.open(io.BytesIO(), "wb") as forward, pytest.raises(StepwellError, match="unreach"):
        files.archive(to=forward)

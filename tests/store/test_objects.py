"""The writer's side of the object store, whose part a dict plays here."""

import random
from dataclasses import replace

import pytest

from stepwell_store.apply import objects
from stepwell_store.db import blobs, database
from stepwell_store.objects import transfers
from stepwell_store.protocol.messages import Cancel, DeleteThread
from tests.support.content import add, attach, count, damage, pieces_of, sweep
from tests.support.steps import MIB, sha256
from tests.support.store import Store

URL = "s3://bucket/prefix"
BASE = random.Random(17).randbytes(3 * MIB)
FILES = [BASE, BASE[:MIB] + b"x" + BASE[MIB:], BASE[: 2 * MIB], bytes(3 * MIB)]


class Objects(dict):
    url = URL

    def each(self, request, items, writes=False):
        return [request(item) for item in items]

    def put(self, name, data):
        assert self.setdefault(name, bytes(data)) == data

    def get(self, name, most):
        return super().get(name)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store.db", storage_url=URL) as opened:
        yield opened


def collect(store, bucket):
    """With no grace at all."""
    sweep(store)
    change, folder = store.applier.change, f"{database.store_id(store.db)}/"
    change(objects.note_listed, [name.removeprefix(folder) for name in bucket])
    change(objects.begin_grace, 0)
    due = change(objects.spent_by, 1)
    for name in due:
        bucket.pop(folder + name, None)
    change(objects.note_deleted, due)


def sending(store, bucket, data, files, sent):
    """Stops wherever something else might happen. Gives up if it is fenced."""
    run = store.submit(thread := store.thread())
    held = store.claim()
    for piece in pieces_of(data, held.token):
        offered = transfers.offer(bucket, piece)
        while True:
            sent.append(offered)
            if (answer := add(store, offered)).kind == "fenced":
                return
            yield run
            if not answer.value:
                break
            offered = transfers.store(bucket, piece, offered, answer.value)
            yield run
    if attach(store, held, "a", piece.upload_id).kind == "receipt":
        files[thread] = data


def read(store, bucket, data):
    return transfers.fetch(bucket, "a", blobs.part(store.db, sha256(data), 0, len(data)), 0)


@pytest.mark.parametrize("seed", range(4))
def test_no_race_of_uploads_and_deletions_loses_an_object_or_leaves_one(store, seed):
    dice, bucket, files, senders, sent = random.Random(seed), Objects(), {}, [], []
    checked = 0
    for _ in range(150):
        if len(senders) < 2:
            senders.append(sending(store, bucket, dice.choice(FILES), files, sent))
        if (run := next(sender := dice.choice(senders), None)) is None:
            senders.remove(sender)
        elif dice.random() < 0.05:
            store.send(Cancel(run))
        if dice.random() < 0.3:
            add(store, dice.choice(sent[-6:]))  # The bus repeats it.
        if files and dice.random() < 0.2:
            store.send(DeleteThread(thread := dice.choice(list(files))))
            assert read(store, bucket, files[thread]) == files.pop(thread)
            checked += 1
        collect(store, bucket)
    assert checked > 2
    for sender in senders:
        list(sender)
    for thread, data in files.items():
        assert read(store, bucket, data) == data
        store.send(DeleteThread(thread))
    assert damage(store) == []
    collect(store, bucket)
    assert (bucket, count(store, "objects"), count(store, "spent_objects")) == ({}, 0, 0)


def test_a_sender_with_another_url_is_refused(store):
    offered = transfers.offer(Objects(), pieces_of(BASE)[0])
    answer = add(store, replace(offered, remote=replace(offered.remote, url="s3://other")))
    assert answer.code == "storage.not_configured"


@pytest.mark.parametrize(
    ("sql", "finding"),
    [
        ("DELETE FROM objects WHERE id = 2", "has lost its object"),
        ("DELETE FROM object_chunks WHERE object = 2", "missing or out of place"),
        ("DELETE FROM object_chunks WHERE object = 1", "nothing uses the object"),
        ("UPDATE object_chunks SET manifest = 99", "belongs to no content"),
        ("INSERT INTO spent_objects SELECT name, 0 FROM objects", "would be deleted"),
        ("UPDATE storage SET bytes = 1", "miscounted"),
        ("UPDATE versions SET is_streamed = 0", "no streamed file"),
    ],
)
def test_verify_names_damage(store, sql, finding):
    list(sending(store, Objects(), BASE, {}, []))
    assert damage(store) == []
    store.db.execute(sql)
    assert finding in "\n".join(damage(store))

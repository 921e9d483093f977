"""Uploads, packing and sweeping, on a `Store` that is driven directly."""

from dataclasses import replace

from stepwell_store.admin.verify import find_damage
from stepwell_store.apply import packing
from stepwell_store.apply.uploads import Hashed
from stepwell_store.db import database
from stepwell_store.files import streams
from stepwell_store.protocol.messages import Attach, Complete, Outcome


def pieces_of(data, claim=None, is_kept=True):
    cutter, pieces = streams.Cutter(is_kept), []
    while not (pieces and pieces[-1].whole):
        part = data[cutter.size : cutter.size + streams.PIECE_BYTES]
        is_last = cutter.size + len(part) == len(data)
        pieces.append(replace(cutter.cut(part, is_last, cutter.size * is_last), claim=claim))
    return pieces


def add(store, piece):
    return store.applier.add_pieces([Hashed.of(piece)])[0]


def upload(store, data, claim=None):
    for piece in pieces_of(data, claim):
        assert add(store, piece).kind == "receipt"
    return piece.upload_id


def attach(store, held, path, upload_id):
    outcome = Outcome("any", None, writes=[Attach(path, upload_id, "image/png", False)])
    return store.send(held.event(outcome, Complete(None)))


def stream(store, thread, path, data):
    """A whole run, whose one step streams a file."""
    store.submit(thread)
    held = store.claim()
    assert attach(store, held, path, upload(store, data, held.token)).kind == "receipt"


def prepare(store):
    with database.transaction(store.db):
        return packing.prepare(store.db, packing.saved_cursor(store.db))


def pack(store):
    while True:
        store.applier.pack(done := prepare(store))
        if done.is_last:
            return


def sweep(store):
    while store.applier.needs_sweep:
        store.applier.sweep()


def count(store, table):
    return database.scalar(store.db, f"SELECT count(*) FROM {table}")


def stored_bytes(store):
    return database.scalar(store.db, "SELECT total(length(data)) FROM blobs")


def damage(store):
    return [each.description for each in find_damage(store.path)]

"""The store's answers have the fields that are declared for them."""

from typing import get_args

from stepwell_store.db import database
from stepwell_store.protocol import resources
from stepwell_store.protocol.messages import PRIORITIES
from stepwell_store.read import threads, workspaces


def keys(resource):
    return set(resources.json_keys(resource).values())


def test_each_query_fills_every_field_of_its_resource(store):
    thread = store.thread()
    run = store.write(thread, {"a.txt": "a"})
    version = workspaces.of_run(store.db, run).snapshot.latest(store.db, "a.txt")
    assert store.run(run).keys() == keys(resources.Run)
    assert threads.get(store.db, thread).keys() == keys(resources.Thread)
    assert store.events(run)[0].keys() == keys(resources.Event) - {"tenant"}
    assert store.events(store.submit(tenant="north"))[0].keys() == keys(resources.Event)
    assert version.file_json().keys() == keys(resources.FileInfo)
    assert version.receipt_json().keys() == keys(resources.Version) - {"deleted"}


def test_the_clients_know_every_status_and_priority():
    assert get_args(resources.Status) == tuple(resources.RunStatus)
    assert get_args(resources.Priority) == PRIORITIES


def test_rows_keep_their_names_over_more_statements_than_are_cached(store):
    for number in [*range(450), *range(450)]:
        row = database.one(store.db, f"SELECT count(*), ? AS column_{number}", number)
        assert getattr(row, f"column_{number}") == number

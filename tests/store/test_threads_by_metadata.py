from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol.messages import CreateThread, DeleteThread
from stepwell_store.read import threads


def test_threads_are_found_by_every_entry_until_they_are_deleted(store):
    described = {"a": {"team": "x", "n": 1}, "b": {"team": "x", "n": 2}, "c": {"n": 1}, "d": None}
    for name, metadata in described.items():
        store.send(CreateThread(name, metadata))

    def found(**metadata):
        return [thread["id"] for thread in threads.page(store.db, 2**62, 10, metadata)[0]]

    assert (found(team="x"), found(n="1"), found(team="x", n="1")) == (
        ["b", "a"],
        ["c", "a"],
        ["a"],
    )
    store.send(DeleteThread("a"))
    assert (found(team="x"), store.count("thread_terms")) == (["b"], 3)
    assert not list(find_damage(store.path))
    store.db.execute("INSERT INTO thread_terms VALUES (x'00', 99)")
    assert [damage.part for damage in find_damage(store.path)] == ["thread_terms"]

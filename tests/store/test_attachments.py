"""A message names its attachments as they are when its run starts."""

from hashlib import sha256

import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol import messages as m
from stepwell_store.read import conversation, workspaces


def attached(store, run):
    (message,), _ = conversation.page(store.db, workspaces.of_run(store.db, run).snapshot, 0)
    return message.get("attachments")


def test_they_are_the_versions_that_the_run_finds(store):
    thread = store.thread()
    store.write(thread, {"d/é.png": b"old", "gone.png": b"gone"})
    store.submit(thread)
    run = store.ask(thread, attachments=["./d\\e\u0301.png", "gone.png", "d", "d/é.png"])
    ahead = store.claim()
    writes = [m.Write("d/é.png", b"newer", "image/png"), m.Delete("gone.png")]
    ending = ahead.event(m.Outcome("any", writes=writes), m.Complete(None))
    store.applier.apply([store.request(ending), store.request(m.Claim("next", "default"))])
    file = {"path": "d/é.png", "version": 2, "mimeType": "image/png", "sizeBytes": 5}
    file["contentHash"] = sha256(b"newer").hexdigest()
    assert attached(store, run) == [file, {"path": "gone.png"}, {"path": "d"}]
    assert not list(find_damage(store.path))


@pytest.mark.parametrize(
    ("given", "paths"),
    [
        ([], []),
        (["../a", "", None, {"a": 1}], ["../a", "", "null", '{"a":1}']),
        (["x" * 9000], ["x" * 1024]),
        ("a.png", ["a.png"]),
        (7, ["7"]),
        ([0] * 21, [f"[{'0,' * 20}0]"]),
    ],
)
def test_what_is_no_path_is_missing_and_holds_up_no_queue(given, paths, store):
    run = store.ask(attachments=given)
    assert store.claim().grant.run_id == run
    assert attached(store, run) == ([{"path": path} for path in paths] or None)
    assert not list(find_damage(store.path))

import hashlib
import random
import shutil
from dataclasses import replace

import pytest

from stepwell_store.db import blobs
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import (
    Cancel,
    DeleteThread,
    Fail,
    Failure,
    ReleaseUpload,
    Resume,
    Submission,
    Submit,
    TryAgain,
)
from stepwell_store.read import workspaces
from tests.support.content import (
    add,
    attach,
    count,
    damage,
    pieces_of,
    stored_bytes,
    stream,
    sweep,
    upload,
)

MIB = 2**20
DATA = random.Random(14).randbytes(5 * MIB)
KEY = hashlib.sha256(DATA).hexdigest()
DAY = limits.UPLOAD_SECONDS


def is_empty(store):
    sweep(store)
    assert damage(store) == []
    return not any(count(store, table) for table in ("blobs", "chunks", "uploads"))


def naming(upload_id):
    return [{"type": "artifact.write", "files": [{"path": "a", "uploadId": upload_id}]}]


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, 2 * MIB, 2 * MIB + 1])
def test_a_file_of_any_size_reads_back_and_is_streamed_only_past_a_mib(store, size):
    stream(store, thread := store.thread(), "a", DATA[:size])
    version = workspaces.of_thread(store.db, thread).snapshot.latest(store.db, "a")
    assert workspaces.data_of(store.db, version) == DATA[:size]
    assert version.is_streamed == (size > MIB)
    store.send(DeleteThread(thread))
    assert is_empty(store)


def test_pieces_may_come_twice_and_out_of_turn(store):
    *early, last = pieces_of(DATA)
    for piece in [*reversed(early), *early, last, last, early[0]]:
        assert add(store, piece).kind == "receipt"
    assert blobs.get(store.db, KEY) == DATA
    assert (stored_bytes(store), damage(store)) == (len(DATA), [])


def test_a_part_reads_from_any_byte_and_at_most_a_chunk_too_far(store):
    upload(store, DATA)
    rng = random.Random(1)
    starts = [start for (start,) in store.db.execute("SELECT start FROM chunks")]
    for start in [*starts, starts[1] - 1, len(DATA) - 1, len(DATA)]:
        size = rng.choice([1, 4096, MIB])
        part = blobs.part(store.db, KEY, start, size)
        assert part == DATA[start : start + len(part)]
        assert min(size, len(DATA) - start) <= len(part) < size + MIB


def test_an_upload_that_lacks_a_piece_is_never_whole(store):
    first, *_, last = pieces_of(DATA)
    add(store, first)
    assert add(store, last).code == "upload.not_found"
    with pytest.raises(StepwellError, match="No content"):
        blobs.get(store.db, KEY)


def test_a_silent_upload_is_freed_even_after_a_restart_and_cannot_go_on(store):
    first, second, *_ = pieces_of(DATA)
    add(store, first)
    store.restart()
    assert not is_empty(store)
    store.applier.skip(limits.UPLOAD_IDLE_SECONDS)
    assert is_empty(store)
    assert add(store, replace(second, received=second.start)).code == "upload.not_found"


def test_an_upload_is_kept_for_a_day(store):
    upload_id = upload(store, DATA)
    store.applier.skip(DAY - 60)
    assert not is_empty(store)
    store.applier.skip(60)
    assert is_empty(store)
    refusal = store.send(Submit([Submission("late", {"script": naming(upload_id)})]))
    assert refusal.code == "upload.not_found"


def test_the_body_of_a_put_that_made_no_run_goes_within_minutes(store):
    for piece in pieces_of(DATA, is_kept=False):
        add(store, piece)
    assert not is_empty(store)
    store.applier.skip(limits.UPLOAD_IDLE_SECONDS)
    assert is_empty(store)


def test_a_run_keeps_its_upload_until_it_ends(store):
    run_id = store.submit(script=naming(upload_id := upload(store, DATA)))
    store.send(ReleaseUpload(upload_id))
    store.applier.skip(3 * DAY)
    assert not is_empty(store)
    store.send(Cancel(run_id))
    assert is_empty(store)


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_failed_run_keeps_it_for_a_day_more(store, is_resumed):
    run_id = store.submit(script=naming(upload_id := upload(store, DATA)))
    store.send(ReleaseUpload(upload_id))
    store.send(store.claim().event(None, Fail(Failure("x", "y"))))
    assert not is_empty(store)
    if is_resumed:
        store.send(Resume(run_id))
    store.applier.skip(DAY)
    assert is_empty(store) != is_resumed
    if is_resumed:
        assert attach(store, store.claim(), "a", upload_id).kind == "receipt"


@pytest.mark.parametrize("ending", ["retry", "lapse", "cancel", "restart and lapse"])
def test_an_attempts_chunks_go_with_its_claim(store, ending):
    run_id, held = store.submit(), store.claim()
    upload(store, DATA[: 2 * MIB], held.token)
    first, second, *_ = pieces_of(DATA[::-1], held.token)
    add(store, first)
    assert not is_empty(store)
    if ending == "retry":
        store.send(held.event(None, TryAgain(Failure("x", "y"), 0, True)))
    elif ending == "cancel":
        store.send(Cancel(run_id))
    else:
        if ending != "lapse":
            store.restart()
        store.lapse(held)
    assert add(store, second).kind == "fenced"
    assert is_empty(store)


def test_a_step_cannot_name_an_upload_that_its_run_was_not_given(store):
    store.submit()
    assert attach(store, store.claim(), "a", upload(store, b"x")).code == "upload.not_found"


def test_an_insertion_adds_few_chunks_and_a_deletion_leaves_the_shared_ones(store):
    one, other = store.thread(), store.thread()
    changed = DATA[: 3 * MIB] + b"more" + DATA[3 * MIB :]
    stream(store, one, "a", DATA)
    stream(store, other, "a", changed)
    assert stored_bytes(store) <= len(changed) + MIB
    store.send(DeleteThread(one))
    sweep(store)
    assert blobs.get(store.db, hashlib.sha256(changed).hexdigest()) == changed
    assert (stored_bytes(store), damage(store)) == (len(changed), [])


def test_content_that_is_deleted_while_it_is_uploaded_again_stays_whole(store):
    stream(store, thread := store.thread(), "a", DATA)
    first, *rest = pieces_of(DATA)
    add(store, first)
    store.send(DeleteThread(thread))
    sweep(store)
    for piece in rest:
        add(store, piece)
    assert (blobs.get(store.db, KEY), damage(store)) == (DATA, [])


def test_a_nearly_full_disk_takes_no_upload_but_still_takes_steps(store, monkeypatch):
    usage = shutil.disk_usage(store.path)._replace(free=limits.DISK_RESERVE_BYTES - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert add(store, pieces_of(DATA)[0]).code == "store.full"
    assert is_empty(store)
    assert store.run(store.write(None, {"a": "b"}))["status"] == "completed"


_CHUNK = "(SELECT {} FROM chunks ORDER BY start LIMIT 1 OFFSET {})"


@pytest.mark.parametrize(
    "harm",
    [
        f"UPDATE blobs SET data = zeroblob(length(data)) WHERE id = {_CHUNK.format('blob', 2)}",
        f"DELETE FROM blobs WHERE id = {_CHUNK.format('blob', 2)}",
        *(f"DELETE FROM chunks WHERE start = {_CHUNK.format('start', n)}" for n in (0, 2)),
        "DELETE FROM chunks WHERE start = (SELECT max(start) FROM chunks)",
        f"UPDATE chunks SET blob = {_CHUNK.format('blob', 0)} WHERE start > 0",
    ],
)
def test_a_damaged_chunk_is_an_error_and_never_wrong_bytes(store, harm):
    stream(store, store.thread(), "film.mp4", DATA)
    store.db.execute(harm)
    refusals = 0
    for start in range(0, len(DATA), MIB // 8):
        try:
            part = blobs.part(store.db, KEY, start, MIB // 8)
        except StepwellError as error:
            assert error.code == "store.damaged"
            refusals += 1
        else:
            assert part == DATA[start : start + max(len(part), MIB // 8)]
    assert refusals
    assert any("film.mp4" in line for line in damage(store))

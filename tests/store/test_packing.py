import hashlib
import random

import pytest

from stepwell_store.db import blobs, gaps
from stepwell_store.db.database import scalar
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import Complete, CreateThread, DeleteThread, Outcome
from stepwell_store.read import load, workspaces
from tests.support.content import count, damage, pack, prepare, stored_bytes, stream, sweep

MIB = 2**20
DEEPEST = """WITH RECURSIVE chain (id, depth) AS (SELECT id, 0 FROM blobs WHERE base IS NULL
    UNION ALL SELECT b.id, depth + 1 FROM chain JOIN blobs b ON b.base = chain.id)
    SELECT max(depth) FROM chain"""


def text_of(rng, size):
    return rng.randbytes(size // 2).hex()


def edited(rng, text):
    at = rng.randrange(len(text))
    return text[:at] + text_of(rng, 16) + text[at + 8 :]


def history(store, thread, versions, size=20_000):
    rng = random.Random(size)
    texts = [text_of(rng, size)]
    while len(texts) < versions:
        texts.append(edited(rng, texts[-1]))
    for text in texts:
        store.write(thread, {"a.txt": text})
    return texts


def read(store, text):
    return blobs.get(store.db, hashlib.sha256(text.encode()).hexdigest()).decode()


def test_edits_cost_little_and_a_read_follows_few_deltas(store):
    texts = history(store, store.thread(), 64)
    pack(store)
    assert stored_bytes(store) < 1.2 * len(texts[0])
    assert scalar(store.db, DEEPEST) == 6
    assert ([read(store, text) for text in texts], damage(store)) == (texts, [])


def test_a_large_file_has_a_short_chain(store):
    texts = history(store, store.thread(), 32, size=MIB - 1000)
    pack(store)
    assert (scalar(store.db, DEEPEST), count(store, "blobs WHERE base NOT NULL")) == (4, 31)
    assert read(store, texts[-1]) == texts[-1]


def test_chunks_and_long_results_are_compressed_and_noise_is_left_alone(store):
    rng, thread = random.Random(2), store.thread()
    text, noise, result = text_of(rng, 3 * MIB), rng.randbytes(5000), "na" * 5000
    stream(store, thread, "a.txt", text.encode())
    store.write(thread, {"noise": noise})
    run_id = store.submit(thread)
    store.send(store.claim().event(Outcome("any", result), Complete(result)))
    pack(store)
    assert store.db.execute("SELECT data FROM blobs WHERE size IS NULL").fetchall() == [(noise,)]
    assert (read(store, text), store.run(run_id)["output"], damage(store)) == (text, result, [])


@pytest.mark.parametrize("restores", [1, 2])
def test_packing_crosses_the_positions_that_a_restore_skipped(store, restores):
    thread = store.thread()
    history(store, thread, 2)
    before = load.measure(store.db).unpacked_events
    for _ in range(restores):
        gaps.mark_as_copy(store.db)
        gaps.skip_lost_positions(store.db)
    store.restart()
    assert load.measure(store.db).unpacked_events == before
    history(store, thread, 2, size=30_000)
    for _ in range(20):
        store.applier.pack(done := prepare(store))
        assert 0 <= load.measure(store.db).unpacked_events <= 2 * before
    assert (done.is_last, load.measure(store.db).unpacked_events) == (True, 0)
    assert (count(store, "blobs WHERE size IS NULL"), damage(store)) == (0, [])


def test_a_deleted_threads_content_does_not_live_on_as_a_base(store):
    doomed, other = store.thread(), store.thread()
    secret, kept = "hunter2" + text_of(random.Random(3), 64), text_of(random.Random(4), 9000)
    store.write(doomed, {"a.txt": kept + secret})
    store.write(doomed, {"a.txt": kept})
    store.write(other, {"b.txt": kept})
    pack(store)
    assert count(store, "blobs WHERE base NOT NULL") == 1
    store.send(DeleteThread(doomed))
    sweep(store)
    assert (count(store, "blobs"), read(store, kept), damage(store)) == (1, kept, [])


@pytest.mark.parametrize("is_swept", [False, True])
def test_a_deletion_may_come_between_a_slice_and_its_commit(store, is_swept):
    doomed, other = store.thread(), store.thread()
    texts = history(store, doomed, 4)
    store.write(other, {"b.txt": texts[-1]})
    done = prepare(store)
    store.send(DeleteThread(doomed))
    if is_swept:
        sweep(store)
        store.write(other, {"c.txt": "takes a freed row" * 20})
    store.applier.pack(done)
    sweep(store)
    assert (count(store, "blobs"), read(store, texts[-1])) == (1 + is_swept, texts[-1])
    assert damage(store) == []


@pytest.mark.parametrize("harm", ["substr(data, 1, 50)", "zeroblob(length(data))"])
def test_a_damaged_base_fails_its_deltas_and_holds_nothing_up(store, harm):
    doomed, other = store.thread(), store.thread()
    texts = history(store, doomed, 2)
    run_id = store.write(other, {"b.txt": texts[1]})
    pack(store)
    store.db.execute(f"UPDATE blobs SET data = {harm} WHERE base IS NULL")
    with pytest.raises(StepwellError, match=r"store\.damaged"):
        read(store, texts[1])
    assert len(damage(store)) == 2
    (written,) = [e for e in store.events(run_id) if e["type"] == "artifact.file.written"]
    assert (written["payload"]["content"], written["payload"]["contentOmitted"]) == (None, True)
    store.write(other, {"b.txt": texts[1] + "more"})
    store.send(DeleteThread(doomed))
    pack(store)
    sweep(store)
    assert (count(store, "blobs"), read(store, texts[1] + "more")) == (2, texts[1] + "more")


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_edits_forks_deletions_and_packing_keeps_just_what_is_used(store, seed):
    rng = random.Random(seed)
    texts, threads, last_run, pending = [text_of(rng, 3000)], {store.thread(): []}, {}, None
    for turn in range(200):
        thread, action = rng.choice(sorted(threads)), rng.random()
        if action < 0.6:
            text = rng.choice(texts) if action < 0.15 else edited(rng, rng.choice(texts[-3:]))
            texts.append(text)
            threads[thread].append(text)
            last_run[thread] = store.write(thread, {rng.choice("ab"): text})
        elif action < 0.7:
            start = last_run.get(thread) if action < 0.66 else None
            store.send(CreateThread(f"t{turn}", fork_from=start))
            threads[f"t{turn}"] = threads[thread][:] if start else []
        elif action < 0.77 and len(threads) > 1:
            store.send(DeleteThread(thread))
            del threads[thread]
        elif action < 0.9:
            pending = store.applier.pack(pending) and None if pending else prepare(store)
        else:
            for _ in range(rng.randrange(30)):
                store.applier._sweeper._sweep_some(0)
    assert damage(store) == []
    pack(store)
    sweep(store)
    assert count(store, "blobs WHERE base NOT NULL")
    for thread, written in threads.items():
        versions = workspaces.of_thread(store.db, thread).snapshot.history(store.db, None, 0, 999)
        assert [workspaces.content_of(store.db, each) for each in versions] == written
    used = {text for written in threads.values() for text in written}
    assert (count(store, "blobs"), damage(store)) == (len(used), [])

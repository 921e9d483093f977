"""The store against a plain model: any writes, then every as-of read."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from stepwell import StepwellError
from stepwell_store.db import documents
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import codec
from stepwell_store.protocol.messages import Begin, Complete, Files, ListFiles, LookUp, ReadContent
from stepwell_store.read import queries, runs, workspaces
from stepwell_worker.workspace.artifacts import Artifacts
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import View
from tests.support.store import CALL, Store

PATHS = ["a", "a.b", "a/b", "a/b/c", "a0", "b", "é", "z/\U0001f600", "z/\uffff"]
contents = st.sampled_from(["", "x", "y" * 300, b"x", b"\xff\x00"])
steps = st.lists(st.tuples(st.sampled_from(PATHS), contents), max_size=4)
histories = st.lists(st.tuples(st.integers(0, 1), st.lists(steps, max_size=3)), max_size=8)


def after(history, writes):
    """The model: a list of (path, content). None if a write would make a file a folder too."""
    changed = [*history, *writes]
    paths = {path for path, _ in changed}
    return None if any(a.startswith(f"{b}/") for a in paths for b in paths) else changed


def stage(view, writes):
    staging = Staging(view, 2**20, 2**20)
    try:
        return staging, [Artifacts(staging).write(path, content) for path, content in writes]
    except StepwellError as error:
        assert error.code == "artifact.path_conflict"
        return None, None


def check(store, snapshot, history):
    db = store.db
    numbered = [
        (path, sum(p == path for p, _ in history[: index + 1]), content)
        for index, (path, content) in enumerate(history)
    ]
    found = snapshot.history(db, None, 0, 1000)
    assert [(v.path, v.version, workspaces.content_of(db, v)) for v in found] == numbered
    latest = {path: version for path, version, _ in numbered}
    files, total = snapshot.page(db, compile_glob(None), 0, None)
    assert ([(v.path, v.version) for v in files], total) == (sorted(latest.items()), len(latest))
    assert [v.path for v in snapshot.entries(db, chunk=1)] == sorted(latest)
    for path in PATHS:
        version = snapshot.latest(db, path)
        assert (version and version.version) == latest.get(path)
        assert snapshot.numbered(db, path, latest.get(path, 0) + 1) is None


@given(histories, st.booleans())
def test_every_run_sees_what_the_model_saw(history_of_runs, knows_all):
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "s.db")) as store:
        store.db.pragma("synchronous", "off")  # Nothing crashes here.

        def ask(query: LookUp | ListFiles | ReadContent) -> Files:
            return queries.answer(store.db, query)

        threads, models, as_of = [store.thread(), store.thread()], [[], []], {}
        for which, run in history_of_runs:
            run_id = store.submit(threads[which], [CALL] * 4)
            held = store.claim()
            grant = held.grant
            view = View(run_id, grant.file_count, grant.entries if knows_all else None, ask, None)
            for writes in run:
                expected, (staging, infos) = after(models[which], writes), stage(view, writes)
                answer = store.send(held.writing(writes))
                assert (answer.kind == "receipt") == (expected is not None) == (infos is not None)
                if expected is not None:
                    models[which] = expected
                    staging.committed()
                    held.advance()
                    seen = Artifacts(Staging(view, 2**20, 2**20))
                    assert {f.path: seen.read(f.path).content for f in seen.list()} == dict(
                        expected
                    )
                    assert {f.path: f.version for f in infos} == {
                        path: sum(p == path for p, _ in expected) for path, _ in writes
                    }
            store.send(held.event(None, Complete(None)))
            as_of[run_id] = models[which]
        for run_id, history in as_of.items():
            check(store, workspaces.of_run(store.db, run_id).snapshot, history)
        for thread, history in zip(threads, models, strict=True):
            check(store, workspaces.of_thread(store.db, thread).snapshot, history)
        distinct = {c.encode() if isinstance(c, str) else c for m in models for _, c in m}
        assert store.count("blobs") == len(distinct)


LONG = "é" * documents.LONG
LOOKALIKES = [
    codec.tag(b"\xff" * 400),
    {"data": codec.tag(b"1" * 400)["data"], "encoding": "base64"},
    {"encoding": "base64", "data": "A" * 401 + "B=="},
    {"encoding": "base64", "data": LONG},
    {"encoding": "base64", "data": "A" * 400, "more": None},
]
values = st.recursive(
    st.none() | st.booleans() | st.text(max_size=3) | st.sampled_from([LONG, 0, 1.5, *LOOKALIKES]),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
)


@given(st.lists(values, min_size=1, max_size=5))
def test_any_json_comes_back_as_it_was_submitted(arguments):
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "s.db")) as store:
        script = [CALL | {"arguments": {"value": value}} for value in arguments]
        run_id = store.submit(script=script)
        assert runs.request(store.db, run_id)["script"] == script


def test_bytes_in_a_script_an_argument_a_result_and_a_file_are_stored_once(store):
    text, data = "text " * 1000, bytes(range(256)) * 20
    both = {"text": text, "data": codec.tag(data)}
    store.submit(script=[CALL | {"arguments": both}])
    held = store.claim(begin=False)
    store.send(held.event(None, Begin("any", both)))
    store.send(held.writing({"a.txt": text, "b.png": data}, Complete(both)))
    assert store.count("blobs") == 2
    assert len(repr(store.dump() | {"blobs": None})) < len(text)

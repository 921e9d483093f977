import random
import shutil
from contextlib import closing

import apsw
import pytest

from stepwell_store.admin.backup import back_up
from stepwell_store.admin.verify import find_damage
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.messages import Outcome
from tests.support.steps import call, sha256
from tests.support.store import Store, turn

TEXT = "the quick brown fox " * 500

# Versions 1 and 2 of a.txt, and b.txt, are inherited. The fork then deletes a.txt.
FORK = """
INSERT INTO workspaces (id, name, is_thread, created_at, inherits) VALUES (9, 'fork', 1, 0,
    json_array(json_array(1, (SELECT max(position) FROM versions WHERE version = 2))));
INSERT INTO inheritances SELECT 9, 1, inherits ->> '$[0][1]' FROM workspaces WHERE id = 9;
INSERT INTO runs (id, name, workspace, priority, status, created_at, ended_at, queue, ready_at,
    step, sequence, position)
    VALUES (9, 'forked', 9, 1, 'completed', 0, 0, 'default', 0, 2, 1, 901);
INSERT INTO requests (run, refs, body) VALUES (9, 0, '{}');
INSERT INTO steps (run, number, attempt, claim) VALUES (9, 1, 1, 'token');
INSERT INTO events (position, workspace, run, sequence, type, created_at, refs, payload)
    VALUES (900, 9, NULL, NULL, 'workspace.forked', 0, 0, '{}'),
    (901, 9, 9, 1, 'artifact.file.deleted', 0, 0, NULL);
INSERT INTO versions (position, workspace, path, version, is_first, is_text, file_count, run_name,
    step, created_at)
    VALUES (901, 9, 'a.txt', 3, 1, 0, 1, 'forked', 1, 0);
UPDATE store SET position = 901;
"""
DELETE_SOURCE = """
UPDATE workspaces SET deleted_at = 1 WHERE id = 1;
DELETE FROM events WHERE workspace = 1 AND position % 2;
DELETE FROM steps WHERE run = 1; DELETE FROM scripts WHERE run = 1;
DELETE FROM requests WHERE run = 1; DELETE FROM runs WHERE id = 1;
DELETE FROM versions WHERE workspace = 1 AND version = 3;
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    with Store(folder / "store.db") as store:
        thread = store.thread()
        store.write(thread, {"a.txt": TEXT, "b.txt": b"\xff"})
        for text in ("two", "two", "four"):
            store.write(thread, {"a.txt": text})
        store.submit(script=[call("any", value="long " * 100)], metadata={"key": "value"})
        store.claim()
        back_up(store.path, folder / "sound.db")
    return folder / "sound.db"


@pytest.fixture
def copy(sound, tmp_path):
    return shutil.copy(sound, tmp_path / "copy.db")


def findings(path, sql="SELECT 1"):
    with closing(apsw.Connection(str(path))) as db:
        db.execute(sql).fetchall()
    return "\n".join(f"{part}: {description}" for part, description in find_damage(path))


@pytest.mark.parametrize("sql", ["SELECT 1", FORK, FORK + DELETE_SOURCE], ids=["", "fork", "gone"])
def test_a_sound_store_has_no_findings(copy, sql):
    assert findings(copy, sql) == ""


DAMAGE = {
    "INSERT INTO logs VALUES (77, 999, 1, 1, '{}')": "the log 77 belongs to no run",
    "INSERT INTO logs SELECT 77, min(id), 9, 9, '{' FROM runs": "cannot be read, or is too long",
    "DELETE FROM blobs WHERE data = x'ff'": "'b.txt' version 1 in workspace thread-0 has lost",
    "UPDATE blobs SET data = x'00' WHERE id IN (SELECT blob FROM refs)": "a value in run run-",
    "INSERT INTO blobs (hash, data) VALUES (x'01', x'01')": "nothing uses the content 01",
    "DELETE FROM blobs WHERE id IN (SELECT blob FROM refs)": "refs: the row with owner",
    "DELETE FROM refs": "does not match its stored strings",
    "UPDATE refs SET place = 7": "does not match its stored strings",
    "UPDATE refs SET owner = 99": "a stored string belongs to id 99",
    "UPDATE versions SET size = 0": "does not have the hash and size",
    "DELETE FROM versions WHERE version = 2": "version 3 in workspace thread-0 stands where",
    "DELETE FROM versions WHERE version = 4": "has lost its file version",
    "UPDATE versions SET file_count = 5 WHERE version = 4": "counts 5 files, not 2",
    "UPDATE versions SET is_first = 0": "wrongly entered",
    "DELETE FROM events WHERE payload IS NULL": "has no event",
    "DELETE FROM events WHERE sequence = 2": "does not have exactly the events",
    "UPDATE events SET payload = '{' WHERE position = 1": "position 1 is not JSON",
    "DELETE FROM runs WHERE id = 1": "the event at position 1 has no run",
    "DELETE FROM steps": "its settled steps differ",
    "INSERT INTO steps (run, number, attempt, claim) VALUES (99, 1, 1, '')": "refers to run 99",
    "DELETE FROM requests": "has lost its request",
    "DELETE FROM scripts": "has lost part of its script",
    "UPDATE runs SET state = NULL": "is running, but is scheduled as NULL",
    "DELETE FROM workspaces": "refers to workspace 1",
    "INSERT INTO messages VALUES (99, 1, 'x', 1, 0, 0, '{}', 0)": "message at position 99",
    "UPDATE store SET position = 1": "is behind its events",
    FORK + "UPDATE versions SET version = 1 WHERE workspace = 9": "where version 3 should",
    FORK + "DELETE FROM workspaces WHERE id = 1": "inherits from one that is missing",
    FORK + "DELETE FROM inheritances": "does not keep what it inherits",
    FORK + DELETE_SOURCE + "DELETE FROM versions WHERE version = 1": "where version 1 should",
}


@pytest.mark.parametrize("sql", DAMAGE, ids=DAMAGE.values())
def test_damage_is_named(copy, sql):
    assert DAMAGE[sql] in findings(copy, sql)


@pytest.fixture(scope="module")
def talked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("talked")
    with Store(folder / "store.db") as store:
        thread = store.thread()
        store.write(thread, {"a.png": b"\xff"})
        store.ask(thread, attachments=["a.png", "absent.png"])
        held = store.claim()
        for outcome in turn("any", 5, 1), Outcome(compaction={}, message={"role": "any"}):
            store.send(held.event(outcome))
            held.advance()
        back_up(store.path, folder / "sound.db")
    assert findings(folder / "sound.db") == ""
    return folder / "sound.db"


OF_MODELS = {
    "DELETE FROM run_usage": "differ from its events and children",
    "UPDATE run_usage SET cache_write_tokens = 1": "the tokens of run run-",
    "INSERT INTO run_usage VALUES (99, 0, 0, 0, 0)": "counted for run 99, which is missing",
    "DELETE FROM usage": "are not counted",
    "UPDATE usage SET output_tokens = 0": "the tokens of the event at position",
    "UPDATE usage SET requests = 2 WHERE span = 60000000": "the sums for 'any' over 60 s",
    "DELETE FROM usage WHERE span > 86400000000": "is in no sum over 2764800 s",
    "UPDATE messages SET is_compaction = 0": "is not marked as a compaction",
    "UPDATE messages SET is_compaction = 1": "is wrongly marked as a compaction",
    "DELETE FROM blobs": "has lost its attachment 'a.png'",
}


@pytest.mark.parametrize("sql", OF_MODELS, ids=OF_MODELS.values())
def test_damage_to_usage_and_conversations_is_named(talked, tmp_path, sql):
    assert OF_MODELS[sql] in findings(shutil.copy(talked, tmp_path / "copy.db"), sql)


def test_one_changed_byte_is_named_and_exits_1(copy, stepwell):
    damaged = copy.read_bytes().replace(b"quick", b"quack", 1)
    copy.write_bytes(damaged)
    done = stepwell("verify", "--db", copy)
    assert done.returncode == 1
    assert done.stdout == (
        f"blobs: the content {sha256(TEXT)} does not match its hash; "
        "it is 'a.txt' version 1 in workspace thread-0\n"
    )
    assert "store.damaged" in done.stderr
    assert copy.read_bytes() == damaged


def test_any_page_overwritten_or_cut_off_is_reported(copy):
    whole, noise = copy.read_bytes(), random.Random(1).randbytes(4096)
    for start in range(4096, len(whole), 4096):
        for damaged in (whole[:start] + noise + whole[start + 4096 :], whole[:start]):
            copy.write_bytes(damaged)
            try:
                assert list(find_damage(copy)), start
            except StepwellError as error:
                assert (error.code, "malformed" in error.message) == ("store.cannot_open", True)


def test_a_missing_store_is_not_made(tmp_path):
    with pytest.raises(StepwellError, match=r"store\.not_found"):
        list(find_damage(tmp_path / "none.db"))
    assert not list(tmp_path.iterdir())

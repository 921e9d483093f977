import gzip
import itertools
import shutil
import stat
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from stepwell_store.admin import backup, restore
from stepwell_store.admin.verify import find_damage
from stepwell_store.db import database, gaps
from stepwell_store.protocol import clock
from stepwell_store.protocol.errors import StepwellError
from tests.support.store import Store

FORMAT_1 = Path(__file__).parents[1] / "release/format_1/stepwell.db.gz"


@pytest.fixture
def live(tmp_path):
    with Store(tmp_path / "live/stepwell.db") as store:
        store.write(store.thread(), {"a.txt": "some text to find"})
        yield store


@pytest.fixture
def source(live, tmp_path):
    path = tmp_path / "copies/copy.db"
    path.parent.mkdir()
    backup.back_up(live.path, path)
    return path


@pytest.fixture
def target(tmp_path):
    return tmp_path / "new/stepwell.db"


def install(source, target):
    return restore.restore(source, target, lambda copy: len(list(find_damage(copy))))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.suffix != ".lock"}


def change(path, sql):
    with closing(apsw.Connection(str(path))) as db:
        db.execute(sql).fetchall()


def assert_skips_positions(target, last):
    with Store(target) as store:
        store.numbers = itertools.count(1000)
        assert gaps.skip_lost_positions(store.db) == last
        run = store.write(store.thread(), {"b.txt": "new"})
        assert store.events(run)[0]["position"] > last + 10**12
    assert list(find_damage(target)) == []


@pytest.mark.parametrize("name", ["plain.db", "file:a b?mode=ro#%41 'é\n.db", ":memory:"])
def test_the_command_installs_a_backup_under_any_name(stepwell, live, source, tmp_path, name):
    source, target = source.rename(source.with_name(name)), tmp_path / "new" / name
    before, last = files(source.parent), database.last_position(live.db)
    done = stepwell("restore", source, "--db", target)
    assert done.returncode == 0, done.stderr
    assert f"up to position {last} (runs: 1)" in done.stdout
    assert files(source.parent) == before
    assert list(files(target.parent)) == [name]
    assert_skips_positions(target, last)


def test_a_raw_copy_keeps_what_only_its_log_holds(live, source, target):
    live.write(live.thread(), {"late.txt": "late"})
    for end in "", "-wal", "-shm":
        shutil.copy(f"{live.path}{end}", f"{source}{end}")
    before, last = files(source.parent), database.last_position(live.db)
    assert install(source, target) == (last, 2)
    assert files(source.parent) == before
    assert_skips_positions(target, last)


def test_no_position_is_used_twice_though_an_earlier_restore_had_a_fast_clock(
    source, target, tmp_path, monkeypatch
):
    install(source, target)
    with Store(target) as original:
        original.numbers = itertools.count(1000)
        with monkeypatch.context() as patch:
            tomorrow = clock.now() + 86_400 * clock.SECOND
            patch.setattr(clock, "now", lambda: tomorrow)
            gaps.skip_lost_positions(original.db)
        gaps.end_restore(original.db)
        backup.back_up(target, tmp_path / "second.db")
        lost = original.events(original.write(original.thread(), {"b.txt": "lost"}))[-1]["position"]
    with Store(tmp_path / "second.db") as copy:
        last = gaps.skip_lost_positions(copy.db)
        assert database.last_position(copy.db) > lost
        assert gaps.last_before_loss(copy.db, lost) == last


def test_a_store_of_the_first_release_is_installed_in_its_own_format(tmp_path, target):
    source = tmp_path / "old.db"
    source.write_bytes(gzip.decompress(FORMAT_1.read_bytes()))
    held = install(source, target)
    with closing(database.open_existing(target)) as db:
        assert db.pragma("user_version") == 1
    assert held.runs > 0
    assert_skips_positions(target, held.position)


@pytest.mark.parametrize(("mode", "given"), [(0o600, 0o600), (0o400, 0o600), (0o640, 0o640)])
def test_the_database_is_as_private_as_its_source_and_writable(source, target, mode, given):
    source.chmod(mode)
    install(source, target)
    assert stat.S_IMODE(target.stat().st_mode) == given


def other_program(path):
    path.unlink()
    change(path, "CREATE TABLE notes (text)")


def overwrite(path, start, size):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * size)


SPOILED = {
    "missing": (Path.unlink, "restore.failed", "There is no file"),
    "folder": (lambda p: (p.unlink(), p.symlink_to(p.parent)), "restore.failed", "no file"),
    "empty": (lambda p: p.write_bytes(b""), "restore.failed", "empty"),
    "text": (lambda p: p.write_text("words " * 999), "restore.failed", "not a Stepwell"),
    "foreign": (other_program, "restore.failed", "not a Stepwell"),
    "too new": (lambda p: change(p, "PRAGMA user_version = 999"), "store.too_new", "999"),
    "cut short": (lambda p: p.write_bytes(p.read_bytes()[:50_000]), "store.damaged", "older"),
    "bad schema": (lambda p: overwrite(p, 100, 3000), "store.damaged", "older"),
    "bad pages": (lambda p: overwrite(p, 8192, 40_000), "store.damaged", "older"),
    "bad content": (lambda p: change(p, "UPDATE blobs SET data = x'00'"), "store.damaged", "older"),
    "no store row": (lambda p: change(p, "DELETE FROM store"), "store.damaged", "older"),
}


@pytest.mark.parametrize(("spoil", "code", "words"), SPOILED.values(), ids=SPOILED)
def test_a_bad_source_is_named_and_nothing_is_installed(source, target, spoil, code, words):
    spoil(source)
    with pytest.raises(StepwellError) as refused:
        install(source, target)
    assert refused.value.code == code
    assert words in refused.value.message and str(source) in refused.value.message
    assert files(target.parent) == {}


def test_the_command_prints_the_damage(stepwell, source, target):
    change(source, "UPDATE blobs SET data = x'00'")
    done = stepwell("restore", source, "--db", target)
    assert done.returncode == 1
    assert "does not match its hash" in done.stdout
    assert "store.damaged" in done.stderr


@pytest.mark.parametrize("name", ["{}", "{}-wal", "{}-shm", "{}-journal", ".{}-litestream"])
def test_nothing_of_an_earlier_database_is_replaced_or_used(source, target, name):
    target.parent.mkdir()
    name = name.format(target.name)
    target.with_name(name).write_bytes(b"earlier")
    with pytest.raises(StepwellError) as refused:
        install(source, target)
    assert refused.value.code == "restore.exists" and name in refused.value.message
    assert files(target.parent) == {name: b"earlier"}


def test_a_writer_whose_file_was_moved_away_still_holds_the_name(live, source):
    for path in live.path.parent.glob("*"):
        if path.suffix != ".lock":
            path.unlink()
    with pytest.raises(StepwellError) as refused:
        install(source, live.path)
    assert refused.value.code == "store.locked"


def test_a_source_that_changes_while_it_is_read_is_refused(live, target, monkeypatch):
    def copy_and_commit(*paths, copy=shutil.copyfile):
        copy(*paths)
        live.thread()

    monkeypatch.setattr(shutil, "copyfile", copy_and_commit)
    with pytest.raises(StepwellError, match="changed while it was read"):
        install(live.path, target)
    assert files(target.parent) == {}

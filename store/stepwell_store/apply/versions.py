"""Appending a step's writes to its workspace. The worker's checks are made again here."""

from stepwell_store import blobs, content, paths, rules
from stepwell_store.apply.run import Run
from stepwell_store.database import Connection
from stepwell_store.messages import Write
from stepwell_store.read.snapshots import Snapshot


def append(run: Run, writes: list[Write]) -> None:
    batch, db, snapshot = run.batch, run.batch.db, run.snapshot
    file_count, size = snapshot.file_count(db), 0
    for write in writes:
        path = paths.normalize(write.path)
        file = content.prepare(path, write.content, write.mime_type, batch.policy.max_write_bytes)
        size += len(file.data)
        rules.check_step_size(len(writes), size)
        latest = snapshot.latest(db, path)
        if latest is None or latest.deleted:
            file_count += 1
            rules.check_file_count(file_count)
            _check_free(db, snapshot, path)
        db.execute(
            "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(run.emit("artifact.file.written", None), run.workspace, path),
                latest.version + 1 if latest else 1,
                latest is None or latest.workspace != run.workspace,
                *(*blobs.put(db, file.data), file.mime_type, len(file.data), file.is_text),
                *(file_count, run.name, run.step, batch.now),
            ),
        )


def _check_free(db: Connection, snapshot: Snapshot, path: str) -> None:
    for version in snapshot.above(db, path):
        if not version.deleted:
            raise rules.is_under_a_file(path, version.path)
    if snapshot.count_under(db, path, 1):
        raise rules.is_a_folder(path)

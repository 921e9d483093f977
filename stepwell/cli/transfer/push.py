"""Writing a folder's files to a thread. Only what differs is sent."""

import hashlib
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from stepwell.cli.scripts import steps_over
from stepwell.cli.transfer import ignores
from stepwell.cli.transfer.local_files import (
    UNKNOWN_TYPE,
    LocalFile,
    Scan,
    blocks_of,
    cause_of,
    media_type,
)
from stepwell.cli.transfer.report import Transfer
from stepwell.client import uploads
from stepwell.client.clients import Client
from stepwell.client.sources import Progress
from stepwell.client.threads import ensure_thread
from stepwell_store.files import content, paths
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import Run, Version
from stepwell_worker.workspace.folders import open_in_place

# As base64, and with the longest paths, this still fits in a request.
_STEP_BYTES = limits.REQUEST_BYTES // 2


class Push:
    """One push of a folder: small files in as few steps as the limits allow, and others by PUT."""

    def __init__(
        self,
        client: Client,
        thread_id: str,
        database: Path,
        progress: Progress,
        wait: Callable[[Run], Run] | None = None,
    ) -> None:
        self._client, self._thread_id, self._progress = client, thread_id, progress
        self._database = database.resolve()
        self._wait = wait or (lambda run: client.runs.wait(run.id))
        self._result = Transfer()
        self._stored: dict[str, Version] = {}
        self._max_inline = limits.WRITE_BYTES_CEILING  # Until the server names a lower one.
        self._done = self._total = 0
        self._has_modes = True

    def run(self, folder: Path, delete: bool = False, tenant: str | None = None) -> Transfer:
        ensure_thread(self._client.threads, self._thread_id, tenant)
        latest = {v.path: v for v in self._client.threads.workspace(self._thread_id).versions()}
        self._stored = {path: version for path, version in latest.items() if not version.deleted}
        scan = Scan(folder.resolve(), self._database)
        self._result, self._has_modes = scan.report, ignores.trusts_modes(folder.resolve())
        if delete:  # First, since a file may stand where a folder has to go.
            self._delete(*scan.gone(self._stored))
        # Smallest first: the server's limit is then met once, and holds for all that follow.
        files = sorted(self._differing(scan.files.values()))
        self._total = sum(file.size for file in files)
        for batch in _batches(files):
            self._progress(self._done, self._total)
            self._send(batch)
        self._result.sort()
        return self._result

    def _delete(self, gone: set[str], kept: dict[str, str]) -> None:
        for path, reason in kept.items():
            self._result.skip(path, f"not deleted: {reason}")
        for step in steps_over(sorted(gone), {"type": "artifact.delete"}):
            self._run(step)
        self._result.deleted += gone
        self._stored = {path: each for path, each in self._stored.items() if path not in gone}

    def _differing(self, files: Iterable[LocalFile]) -> Iterator[LocalFile]:
        folders = {folder for path in self._stored for folder in paths.ancestors(path)}
        for file in files:
            try:
                if file.path in folders:
                    self._result.fail(file.path, "the thread has a folder of this name")
                elif any(above in self._stored for above in paths.ancestors(file.path)):
                    self._result.fail(file.path, "the thread has a file where this needs a folder")
                elif self._is_stored(file):
                    self._result.unchanged += 1
                else:
                    yield file
            except OSError as error:
                self._result.fail(file.path, cause_of(error))

    def _is_stored(self, file: LocalFile) -> bool:
        stored = self._stored.get(file.path)
        if stored is None or stored.size_bytes != file.size:
            return False
        if self._executable(file) not in (None, stored.executable):
            return False
        with open(file.place, "rb", opener=open_in_place) as opened:
            return stored.content_hash == hashlib.file_digest(opened, "sha256").hexdigest()

    def _send(self, batch: list[LocalFile]) -> None:
        small = [file for file in batch if file.size <= self._max_inline]
        writes = {file: write for file in small if (write := self._write_of(file))}
        large = [file for file in batch if file.size > self._max_inline]
        try:
            if writes:
                files = sorted(writes.values(), key=lambda write: write["path"])
                self._run({"type": "artifact.write", "files": files})
        except StepwellError as error:
            limit = content.limit_of(error)
            if limit is None or limit >= self._max_inline:
                raise
            self._max_inline = limit
            self._send([*writes, *large])
            return
        self._result.written += [file.path for file in writes]
        self._done += sum(file.size for file in small)
        for file in large:
            self._upload(file)
            self._done += file.size

    def _run(self, step: JsonObject) -> None:
        self._wait(self._client.runs.create([step], thread_id=self._thread_id)).result()

    def _write_of(self, file: LocalFile) -> JsonObject | None:
        try:
            with _open(file) as opened:
                data = opened.read(file.size + 1)
            executable = self._executable(file)
        except OSError as error:
            self._result.fail(file.path, cause_of(error))
            return None
        if len(data) != file.size:
            self._result.fail(file.path, "changed while it was being pushed")
            return None
        kind = self._type_of(file.path, [data])
        return {"path": file.path, "content": data, "mimeType": kind, "executable": executable}

    def _upload(self, file: LocalFile) -> None:
        driver = self._client._driver
        try:
            with _open(file) as opened:
                kind = self._type_of(file.path, blocks_of(opened))
                opened.seek(0)
                put = uploads.put(
                    *(driver.server, self._thread_id, file.path, opened, kind),
                    executable=self._executable(file),
                    progress=lambda done, _: self._progress(self._done + done, self._total),
                )
                run = driver.run(put)
        except OSError as error:
            self._result.fail(file.path, cause_of(error))
        except StepwellError as error:
            if error.code not in (Code.ARTIFACT_TOO_LARGE, Code.CLIENT_FILE_CHANGED):
                raise
            self._result.fail(file.path, error.message)
        else:
            self._wait(run).result()
            self._result.written.append(file.path)

    def _executable(self, file: LocalFile) -> bool | None:
        return bool(file.place.lstat().st_mode & stat.S_IXUSR) if self._has_modes else None

    def _type_of(self, path: str, blocks: Iterable[bytes]) -> str:
        """A file keeps a type that it was given."""
        stored = self._stored.get(path)
        if stored and stored.mime_type and stored.mime_type not in (UNKNOWN_TYPE, "text/plain"):
            return stored.mime_type
        return media_type(path, blocks)


def _batches(files: list[LocalFile]) -> Iterator[list[LocalFile]]:
    """Files over the default limit start a step, so that a refusal does not resend the rest."""
    batch: list[LocalFile] = []
    size = 0
    for file in files:
        is_full = len(batch) == limits.STEP_WRITES or size + file.size > _STEP_BYTES
        if batch and (is_full or batch[-1].size <= limits.WRITE_BYTES < file.size):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch


def _open(file: LocalFile) -> IO[bytes]:
    return open(file.place, "rb", opener=open_in_place)

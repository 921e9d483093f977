"""Writing a folder's files to a thread. Only what differs is sent, and nothing is deleted."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stepwell.cli.transfer.ignores import Rules, rules_in
from stepwell.cli.transfer.report import PRIVATE_NAMES, Progress, Transfer
from stepwell.client.clients import Client
from stepwell.client.threads import ensure_thread
from stepwell_store.files import content, media_types, paths
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.resources import Run, Version
from stepwell_worker.workspace.checkout import open_in_place

# As base64, and with the longest paths, this still fits in a request.
_STEP_BYTES = limits.REQUEST_BYTES // 2
_UNKNOWN_TYPE = "application/octet-stream"


@dataclass(frozen=True, order=True)
class _File:
    size: int
    path: str
    place: Path


class Push:
    """One push of a folder, in as few steps as the limits allow.

    `database` is never read: closing it would drop the locks that this process has on it.
    """

    def __init__(
        self,
        client: Client,
        thread_id: str,
        database: Path,
        progress: Progress,
        wait: Callable[[Run], Run] | None = None,
    ) -> None:
        self._client, self._thread_id, self._progress = client, thread_id, progress
        self._database = str(database.resolve())
        self._wait = wait or (lambda run: client.runs.wait(run.id))
        self._result = Transfer()
        self._stored: dict[str, Version] = {}
        self._max_bytes = limits.WRITE_BYTES_CEILING  # Until the server names a lower one.

    def run(self, folder: Path) -> Transfer:
        ensure_thread(self._client.threads, self._thread_id)
        latest = {v.path: v for v in self._client.threads.workspace(self._thread_id).versions()}
        self._stored = {path: version for path, version in latest.items() if not version.deleted}
        # Smallest first: the server's limit is then met once, and holds for all that follow.
        files = sorted(self._differing(folder.resolve()))
        done = 0
        for batch in _batches(files):
            self._progress(done, len(files))
            self._send(batch)
            done += len(batch)
        self._result.sort()
        return self._result

    def _differing(self, root: Path) -> Iterator[_File]:
        folders = {folder for path in self._stored for folder in paths.ancestors(path)}
        seen: set[str] = set()
        for name, place in self._walk(root):
            try:
                file = _File(place.lstat().st_size, _path_of(name), place)
                if file.path in seen:
                    self._result.fail(name, "another file's name is the same in Unicode NFC")
                elif file.path in folders:
                    self._result.fail(name, "the thread has a folder of this name")
                elif any(above in self._stored for above in paths.ancestors(file.path)):
                    self._result.fail(name, "the thread has a file where this needs a folder")
                elif self._is_stored(file):
                    self._result.unchanged += 1
                else:
                    yield file
                seen.add(file.path)
            except (StepwellError, OSError) as error:
                self._result.fail(name, _cause(error))

    def _walk(self, root: Path) -> Iterator[tuple[str, Path]]:
        waiting: list[tuple[str, Rules | None]] = [("", None)]
        while waiting:
            folder, inherited = waiting.pop()
            try:
                rules = rules_in(root / folder, inherited)
                entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
            except (StepwellError, OSError) as error:
                self._result.fail(folder or ".", _cause(error))
                continue
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                name = folder + entry.name + ("/" if is_folder else "")
                if reason := self._rule_against(entry, is_folder, rules):
                    self._result.skip(name, reason)
                elif is_folder:
                    waiting.append((name, rules))
                else:
                    yield name, Path(entry.path)

    def _rule_against(self, entry: os.DirEntry[str], is_folder: bool, rules: Rules) -> str:
        if entry.name.lower() in PRIVATE_NAMES:
            return "never pushed"
        if entry.path == self._database or entry.path.startswith(
            (f"{self._database}-", f"{self._database}.")
        ):
            return "the project's database"
        if rules.excludes(Path(entry.path), is_folder):
            return rules.reason
        if entry.is_symlink():
            return "a link"
        return "" if is_folder or entry.is_file() else "not a regular file"

    def _is_stored(self, file: _File) -> bool:
        stored = self._stored.get(file.path)
        if stored is None or stored.size_bytes != file.size:
            return False
        return stored.content_hash == content.digest(_read(file)).hex()

    def _send(self, batch: list[_File]) -> None:
        writes = {file: write for file in batch if (write := self._write_of(file))}
        if not writes:
            return
        files = sorted(writes.values(), key=lambda write: write["path"])
        try:
            script = [{"type": "artifact.write", "files": files}]
            run = self._client.runs.create(script, thread_id=self._thread_id)
        except StepwellError as error:
            limit = content.limit_of(error)
            if limit is None or limit >= self._max_bytes:
                raise
            self._max_bytes = limit
            self._send(list(writes))
        else:
            self._wait(run).result()
            self._result.written += [file.path for file in writes]

    def _write_of(self, file: _File) -> JsonObject | None:
        if file.size > self._max_bytes:
            self._result.fail(file.path, _too_large(file.size, self._max_bytes))
            return None
        try:
            data = _read(file)
        except OSError as error:
            self._result.fail(file.path, _cause(error))
            return None
        if len(data) != file.size:
            self._result.fail(file.path, "changed while it was being pushed")
            return None
        return {"path": file.path, "content": data, "mimeType": self._type_of(file.path, data)}

    def _type_of(self, path: str, data: bytes) -> str:
        """A file keeps a type that it was given. One such as a Makefile is text if it reads so."""
        stored = self._stored.get(path)
        if stored and stored.mime_type and stored.mime_type not in (_UNKNOWN_TYPE, "text/plain"):
            return stored.mime_type
        by_name = media_types.inferred(path, False)
        is_plain = by_name == _UNKNOWN_TYPE and b"\0" not in data and content.is_utf8(data)
        return "text/plain" if is_plain else by_name


def _cause(error: StepwellError | OSError) -> str:
    return f"cannot be read: {error.strerror}" if isinstance(error, OSError) else error.message


def _too_large(size: int, max_bytes: int) -> str:
    if size > limits.WRITE_BYTES_CEILING:
        most = f"no setting lets one write be over {limits.WRITE_BYTES_CEILING:,}"
        return f"is {size:,} bytes, and {most}. Split it, or name it in .gitignore"
    return f"is {size:,} bytes, and one write may be {max_bytes:,}. {content.advice_for(size)}"


def _batches(files: list[_File]) -> Iterator[list[_File]]:
    """Files over the default limit start a step, so that a refusal does not resend the rest."""
    batch: list[_File] = []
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


def _path_of(name: str) -> str:
    if "\\" in name:
        message = f"The name {quoted(name)} has a backslash, which a workspace reads as a slash."
        raise StepwellError(Code.ARTIFACT_INVALID_PATH, message)
    return paths.normalize(name)


def _read(file: _File) -> bytes:
    with open(file.place, "rb", opener=open_in_place) as opened:
        return opened.read(file.size + 1)

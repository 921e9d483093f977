"""Laying a workspace's files in a folder. Only what differs is fetched."""

import io
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from stepwell.cli.transfer.folder import Folder, Found, Refusal
from stepwell.cli.transfer.local_files import Scan, is_database, is_private
from stepwell.cli.transfer.report import Transfer
from stepwell.client.drivers import Blocking
from stepwell.client.sources import Progress
from stepwell.client.workspaces import Workspace
from stepwell_store.files import paths
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import Version

_AT_ONCE = 8
"""Small files are fetched ahead, or a distant server's round trips would add up."""


class _Write(NamedTuple):
    version: Version
    old: Found | None
    executable: bool


class Pull:
    """One pull. `thread` is the present of a run's thread, which holds later versions too."""

    def __init__(
        self,
        workspace: Workspace[Blocking],
        database: Path,
        progress: Progress,
        *,
        force: bool = False,
        delete: bool = False,
        thread: Workspace[Blocking] | None = None,
    ) -> None:
        self._workspace, self._database, self._progress = workspace, database.resolve(), progress
        self._force, self._delete = force, delete
        versions = workspace.versions()
        history = thread.versions() if thread else versions
        self._wanted = {
            path: v for path, v in {v.path: v for v in versions}.items() if not v.deleted
        }
        self._held = {version.content_hash for version in history if not version.deleted}
        self._ever_executable = {version.path for version in history if version.executable}
        self._own: set[tuple[int, int]] = set()
        self._result = Transfer()
        self._done = self._total = 0

    def run(self, place: Path) -> Transfer:
        try:
            self._folder, self._root = Folder(place), place.resolve()
        except OSError as error:
            message = f"Cannot pull into {place}: {error.strerror}. Choose another folder."
            raise StepwellError(Code.PULL_FAILED, message) from None
        with closing(self._folder):
            wanted = dict(sorted(self._wanted.items()))
            if self._delete:  # First, since a file may stand where a folder has to go.
                self._delete_others(wanted)
            self._lay(wanted.values())
        self._result.sort()
        return self._result

    def _delete_others(self, wanted: dict[str, Version]) -> None:
        """A file stays if the old rules or the new ones ignore it. Pops the rules that it lays."""
        before = after = Scan(self._root, self._database)
        rules = [
            path
            for path in wanted
            if path.rpartition("/")[2] == ".gitignore"
            and before.files.keys().isdisjoint(paths.ancestors(path))
        ]
        self._lay([wanted.pop(path) for path in rules])
        if self._result.written:
            after = Scan(self._root, self._database)
        for each in after.report.left_out:
            if each.failed and (each.path == "." or each.path.endswith("/")):
                self._result.fail(each.path, f"nothing is deleted here: {each.reason}")
        for path in (before.files.keys() & after.files.keys()) - self._wanted.keys():
            name = after.files[path].place.relative_to(self._root).as_posix()
            with self._reporting(name, "deleted"):
                if old := self._folder.find(name):
                    self._check_expendable(old, "deletes")
                    self._folder.delete(name, old)
                    self._result.deleted.append(name)

    def _lay(self, versions: Iterable[Version]) -> None:
        writes = []
        for version in versions:
            with self._reporting(version.path, "written"):
                if write := self._plan(version):
                    writes.append(write)
        self._total += sum(write.version.size_bytes or 0 for write in writes)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            ahead: deque[tuple[_Write, Future[bytes | None]]] = deque()
            for write in writes:
                ahead.append((write, pool.submit(self._fetch_if_small, write.version)))
                if len(ahead) > 2 * _AT_ONCE:
                    self._write(*ahead.popleft())
            while ahead:
                self._write(*ahead.popleft())

    def _plan(self, version: Version) -> _Write | None:
        """Does at once whatever needs no content."""
        path, executable = version.path, version.executable
        if is_private(path) or is_database(str(self._root / path), self._database):
            self._result.skip(path, "never pulled")
            return None
        if (old := self._folder.find(paths.normalize(path))) is None:
            return _Write(version, None, executable)
        if not (self._delete or path in self._ever_executable):
            executable = old.is_executable  # It may have been pushed before modes were kept.
        identity = old.status.st_dev, old.status.st_ino
        if old.status.st_nlink == 1 and identity in self._own:
            raise Refusal("this file system cannot tell its name from another file's")
        self._own.add(identity)
        if old.content_hash != version.content_hash:
            if not stat.S_ISDIR(old.status.st_mode):
                self._check_expendable(old, "replaces")
            elif not self._delete:
                raise Refusal("a folder has its name; --delete removes its files")
        elif old.is_executable == executable:
            self._result.unchanged += 1
            return None
        elif old.status.st_nlink == 1:  # Another link's mode is not ours to change.
            self._folder.set_executable(path, old, executable)
            self._result.written.append(path)
            return None
        return _Write(version, old, executable)

    def _check_expendable(self, old: Found, verb: str) -> None:
        if self._force or old.content_hash in self._held:
            return
        why = "the local file differs from every version in the thread"
        if stat.S_ISLNK(old.status.st_mode):
            why = "a link has its name"
        elif old.content_hash is None:
            why = "the local file cannot be read"
        raise Refusal(f"{why}; --force {verb} it")

    def _fetch_if_small(self, version: Version) -> bytes | None:
        if (version.size_bytes or 0) > limits.MIB:
            return None
        self._fetch(version, None, memory := io.BytesIO())
        return memory.getvalue()

    def _fetch(self, version: Version, progress: Progress | None, file: IO[bytes]) -> None:
        self._workspace._driver.run(self._workspace._export(version, progress, file))

    def _write(self, write: _Write, fetched: Future[bytes | None]) -> None:
        version = write.version

        def advance(done: int, _: int | None = None) -> None:
            self._progress(self._done + done, self._total)

        def fill(file: IO[bytes]) -> None:
            if (data := fetched.result()) is None:
                self._fetch(version, advance, file)
            else:
                file.write(data)

        advance(0)
        with self._reporting(version.path, "written"):
            self._folder.write(version.path, write.old, write.executable, fill)
            self._result.written.append(version.path)
        self._done += version.size_bytes or 0

    @contextmanager
    def _reporting(self, path: str, verb: str) -> Iterator[None]:
        """Records a failure that concerns one file. Any other ends the pull."""
        try:
            yield
        except Refusal as refusal:
            self._result.fail(path, str(refusal))
        except OSError as error:
            self._result.fail(path, f"cannot be {verb}: {error.strerror}")
        except StepwellError as error:
            if error.code not in (Code.STORE_DAMAGED, Code.ARTIFACT_INVALID_PATH):
                raise
            self._result.fail(path, error.message)

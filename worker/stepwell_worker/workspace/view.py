"""What a worker knows of its run's committed files.

A thread runs one run at a time, so for as long as a claim lives only its own steps change these.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from stepwell_store.files import paths
from stepwell_store.files.globs import compile_glob
from stepwell_store.files.streams import PIECE_BYTES
from stepwell_store.protocol.messages import (
    Entry,
    FileQuery,
    Files,
    FindUploads,
    FindVersion,
    ListFiles,
    LookUp,
    Piece,
    ReadContent,
    ReadContents,
)
from stepwell_worker.workspace.memory import cache

Ask = Callable[[FileQuery], Files]


class Streams(Protocol):
    """How streamed files come and go."""

    def send(self, piece: Piece) -> None: ...

    def part(self, path: str, content_hash: str, start: int, size: int) -> bytes: ...


class View:
    """A cache of the committed files. What the claim did not bring, it asks the writer for."""

    def __init__(
        self, run_id: str, file_count: int, entries: list[Entry] | None, ask: Ask, streams: Streams
    ) -> None:
        self._run_id = run_id
        self.ask = ask
        self.streams = streams
        self._is_complete = entries is not None
        self._entries: dict[str, Entry | None] = {}
        self._folders: Counter[str] = Counter()
        # Sorted, to find what lies under a folder: a key for each would cost 300 KB a deep path.
        self._files: list[str] = []
        self._writable: list[str] = []
        self.record_commit(entries or [], {}, file_count)

    def entry(self, path: str, with_content: bool = False) -> Entry | None:
        """The path's last version, which may be a deletion."""
        if not (self._is_complete or path in self._entries or count_under(self._writable, path)):
            self._cache_answer([path], self.ask(LookUp(self._run_id, [path], with_content)))
        return self._entries.get(path)

    def prepare_writes(self, wanted: Iterable[str]) -> None:
        """Learn in one round trip whatever stands at, above or under these paths."""
        if self._is_complete:
            return
        missing = [
            path
            for path in wanted
            if path not in self._folders and not is_file(self._entries.get(path))
        ]
        if missing:
            found = self.ask(LookUp(self._run_id, missing))
            self._cache_answer(missing, found)
            for path in missing:
                if not is_file(self._entries[path]):  # Nothing is said of what is above a file.
                    insort(self._writable, path)
                self._folders[path] = found.folders.get(path, 0)

    def count_under(self, path: str) -> int:
        if self._is_complete:
            return count_under(self._files, path)
        self.prepare_writes([path])
        return self._folders[path]

    def content(self, entry: Entry) -> str | bytes:
        key = entry.content_hash or ""
        if entry.is_streamed:
            whole = bytearray()
            while len(whole) < (entry.size or 0):
                whole += self.part(entry, len(whole), PIECE_BYTES)
            return whole.decode() if entry.is_text else bytes(whole)
        content = cache.get(key)
        if content is None:
            content = self.ask(ReadContent(key, entry.is_text)).contents[key]
            cache.update({key: content})
        return as_kind(content, entry)

    def part(self, entry: Entry, start: int, size: int) -> bytes:
        """At least `size` bytes, if there are that many."""
        return self.streams.part(entry.path, entry.content_hash or "", start, size)

    def uploads(self, upload_ids: list[str]) -> dict[str, Entry]:
        """Those that came with the run's request."""
        found = self.ask(FindUploads(self._run_id, upload_ids)).entries if upload_ids else []
        return {entry.path: entry for entry in found}

    def contents(self, keys: list[str]) -> dict[str, str | bytes]:
        """By hash, in one round trip at most. A pass over many files would only churn the cache."""
        found = {key: content for key in keys if (content := cache.get(key)) is not None}
        if missing := [key for key in dict.fromkeys(keys) if key not in found]:
            found |= self.ask(ReadContents(missing)).contents
        return found

    def numbered(self, path: str, version: int) -> Entry:
        return self.ask(FindVersion(self._run_id, path, version)).entries[0]

    def page(self, glob: str | None, offset: int, limit: int | None) -> tuple[list[Entry], int]:
        matcher = compile_glob(glob)
        if not self._is_complete:
            found = self.ask(ListFiles(self._run_id, glob, min(offset, 2**40), limit))
            self._cache_answer([], found)
            return found.entries, found.total
        files = [
            entry
            for path, entry in sorted(self._entries.items())
            if entry and is_file(entry) and matcher.matches(path)
        ]
        return files[offset:][:limit], len(files)

    def record_commit(
        self, entries: Iterable[Entry], contents: dict[str, str | bytes], file_count: int
    ) -> None:
        """Take in what a step has committed."""
        for entry in entries:
            if change := is_file(entry) - is_file(self._entries.get(entry.path)):
                self._count(entry.path, change)
            self._entries[entry.path] = entry
        if contents:
            cache.update(contents)
        self.file_count = file_count

    def forget(self, file_count: int) -> None:
        """The writer has changed files, as in a merge."""
        self._is_complete, self.file_count = False, file_count
        for known in self._entries, self._folders, self._files, self._writable:
            known.clear()

    def _count(self, path: str, change: int) -> None:
        if not self._is_complete:
            for folder in self._folders.keys() & paths.ancestors(path):
                self._folders[folder] += change
        elif change > 0:
            insort(self._files, path)
        else:
            del self._files[bisect_left(self._files, path)]

    def _cache_answer(self, asked: list[str], found: Files) -> None:
        for entry in found.entries:
            self._entries.setdefault(entry.path, entry)
        for path in asked:
            self._entries.setdefault(path, None)
        if found.contents:
            cache.update(found.contents)


def count_under(ordered: list[str], folder: str) -> int:
    # "0" is the character after "/".
    return bisect_left(ordered, f"{folder}0") - bisect_left(ordered, f"{folder}/")


def is_file(entry: Entry | None) -> bool:
    return entry is not None and entry.content_hash is not None


def as_kind(content: str | bytes, entry: Entry) -> str | bytes:
    """The same bytes can be text under one path and binary under another."""
    if isinstance(content, str):
        return content if entry.is_text else content.encode()
    return content.decode() if entry.is_text else content

"""Hearing that files may have changed.

Only the folders of the given paths are watched, and none with all that is under it. So a virtual
environment or a tree of data takes no watches, and a commit to the store wakes nothing.
"""

import logging
import math
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

import watchfiles

log = logging.getLogger("stepwell")

_QUIET_SECONDS = 0.3
_TURN_MILLISECONDS = 100
_UNWATCHED_SECONDS = 1


class Watcher:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._paths: frozenset[Path] = frozenset()
        self._watched: set[Path] = set()
        self._events: Generator[set[tuple[watchfiles.Change, str]], None, None] | None = None
        self._touched: set[Path] = set()
        self._due = math.inf
        self._can_watch = True

    def wait(self, paths: frozenset[Path]) -> set[Path] | None:
        """Wait a moment. Gives None, unless it is time to compare `paths` with what they were.

        It then gives those that were touched, in a burst of saves that has ended. There may be
        none, since a change just before a watch begins goes unheard.
        """
        if self._can_watch:
            self._listen(paths)
        else:
            time.sleep(_TURN_MILLISECONDS / 1000)
            self._due = min(self._due, time.monotonic() + _UNWATCHED_SECONDS)
        if time.monotonic() < self._due:
            return None
        touched, self._touched, self._due = self._touched, set(), math.inf
        if touched:  # Folders may have come, or have been replaced.
            self.close()
        return touched

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def _listen(self, paths: frozenset[Path]) -> None:
        try:
            if self._events is None or paths != self._paths:
                self.close()
                self._events = self._watch(paths)
                self._due = time.monotonic() + _QUIET_SECONDS
            changed = {Path(path) for _, path in next(self._events)}
            if touched := set(filter(self._matters, changed)):
                self._touched |= touched
                self._due = time.monotonic() + _QUIET_SECONDS
        except FileNotFoundError:  # A folder has gone since it was listed.
            self.close()
            time.sleep(_TURN_MILLISECONDS / 1000)
        except (OSError, RuntimeError) as error:
            self.close()
            self._can_watch = False
            advice = (
                "Files cannot be watched, so they are compared once a second. If Linux is out of "
                "inotify watches, raise fs.inotify.max_user_watches and max_user_instances."
            )
            log.warning("reload.cannot_watch", extra={"fields": {"error": error, "advice": advice}})

    def _watch(
        self, paths: frozenset[Path]
    ) -> Generator[set[tuple[watchfiles.Change, str]], None, None]:
        self._paths = paths
        targets = {path.resolve() for path in paths}  # An edit to a link's target is heard there.
        self._watched = {*paths, *targets}
        above = {up for path in paths for up in path.parents if up.is_relative_to(self._root)}
        folders = above | {path.parent for path in targets}
        for path in paths:
            with suppress(OSError):  # Only a package has anything to list.
                folders |= {path, *filter(_may_be_package, path.iterdir())}
        self._watched |= folders
        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        return watchfiles.watch(
            *filter(Path.is_dir, folders),
            watch_filter=None,
            debounce=_TURN_MILLISECONDS,
            rust_timeout=_TURN_MILLISECONDS,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=False,
        )

    def _matters(self, path: Path) -> bool:
        if path in self._watched:
            return True
        is_in_package = not self._paths.isdisjoint(path.parents[:2])
        return is_in_package and (path.suffix == ".py" or _may_be_package(path))


def _may_be_package(path: Path) -> bool:
    return "." not in path.name and not path.name.startswith("__") and path.is_dir()

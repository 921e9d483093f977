"""`serve --reload`: new children take over from the old ones when the project's code changes.

The new ones import on trial. Only when all have done so are the old ones retired, and only then do
the new ones take work, so a run never goes back to older code.
"""

import logging
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from stepwell.config.settings import FILE_NAME, ProjectSettings, load_settings
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.process.child import Parent, Work
from stepwell_worker.process.loops import Loop
from stepwell_worker.process.shutdown import Shutdown
from stepwell_worker.process.supervisor import Care, Crew, supervise
from stepwell_worker.tools.sources import Module, Reading, SourceFinder, read

log = logging.getLogger("stepwell")

MOST_RETIRED = 8
SLOW_IMPORT_SECONDS = 10
LONGEST_IMPORT_SECONDS = 120
_FILES_NAMED = 5


@dataclass(frozen=True)
class Edition:
    """The project as a child is to see it. `modules` is None for what is on disk."""

    settings: ProjectSettings
    modules: dict[str, Module] | None

    def install(self, project: Path, parent: Parent) -> None:
        """In the child, before it imports the tools."""
        root = project.resolve()
        tools = ["tools"] if self.settings.tools is None else self.settings.tools
        SourceFinder(root, tools, self.modules or {}, parent.note).install()
        timer = threading.Timer(SLOW_IMPORT_SECONDS / 2, _note_place, (root, parent))
        timer.daemon = True
        timer.start()


def _note_place(root: Path, parent: Parent) -> None:
    """Tell the parent where the import is, in case it is stuck there."""
    stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
    own = [frame for frame in stack if frame.filename.startswith(f"{root}/")]
    if own := [frame for frame in own if "-packages/" not in frame.filename]:
        parent.note(f"{own[-1].filename}, line {own[-1].lineno}")


class _Generation:
    """The children that imported the project at one time, and what they have read of it."""

    def __init__(
        self,
        new_crew: Callable[..., Crew],
        work: Callable[..., None],
        settings: ProjectSettings,
        changed: list[Path],
    ) -> None:
        self.crew = new_crew(work=self._next_work, on_note=self._hear)
        self.changed = changed
        self.started_at = time.monotonic()
        self.importing_since = math.inf
        self.readings: dict[Path, bytes | None] = {}
        self.place: str | None = None
        """How far the import is known to have come."""
        self._work = work
        self._settings = settings
        self._modules: dict[str, Module] = {}

    def _next_work(self) -> Work:
        """A child that replaces a dead one gets the same code, since that on disk may be broken."""
        modules = self._modules.copy() if self.crew.is_ready else None
        return partial(self._work, edition=Edition(self._settings, modules))

    def _hear(self, note: object) -> None:
        self.importing_since = min(self.importing_since, time.monotonic())
        if isinstance(note, Reading):
            self.readings.setdefault(note.path, note.content)
        elif isinstance(note, Module):
            self._modules.setdefault(note.name, note)
            self.place = str(note.path)
        else:
            self.place = str(note)


class Reloader:
    """Supervises the children of `serve --reload`. `work` also takes an `edition`."""

    def __init__(
        self,
        project: Path,
        settings: ProjectSettings,
        work: Work,
        count: int,
        shutdown: Shutdown,
        care: Care,
        on_ready: Callable[[JsonObject], None],
    ) -> None:
        from stepwell.runtime.watcher import Watcher  # The children need no watchfiles.

        self._root = project.resolve()
        self._settings = settings
        self._settings_text = read(self._root / FILE_NAME)
        self._work = work
        self._shutdown = shutdown
        self._new_crew = partial(Crew, count=count, shutdown=shutdown, care=care)
        self._watcher = Watcher(self._root)
        first = _Generation(partial(self._new_crew, on_ready=on_ready), work, settings, [])
        self._serving = self._latest = first
        self._crews = [first.crew]
        self._changed: list[Path] = []
        """What the next generation is to take up."""
        self._has_said_slow = self._has_said_waiting = False
        self._loop = Loop("reload", self._turn)

    @contextmanager
    def running(self) -> Iterator[None]:
        with supervise(self._crews, self._shutdown), closing(self._watcher):
            self._loop.start()
            try:
                yield
            finally:
                self._loop.stop()
                self._loop.join()
                self._dismiss_trial()

    def _turn(self) -> None:
        touched = self._watcher.wait(frozenset(self._latest.readings) | {self._root / FILE_NAME})
        if self._shutdown.has_begun() or not self._serving.crew.is_ready:
            return
        if touched is not None:
            self._check_settings()
            self._changed = self._changes(touched)
        for crew in [each for each in self._crews if each.is_retired and each.has_ended()]:
            self._crews.remove(crew)
        if self._changed:
            self._begin_trial()
        elif self._latest.crew.is_on_trial and not self._latest.crew.is_retired:
            self._follow_trial(self._latest)

    def _changes(self, touched: set[Path]) -> list[Path]:
        """After a failure any save counts, as the cure may be elsewhere: a library, say."""
        readings = self._latest.readings.copy()
        saved = touched if self._latest.crew.is_retired else ()
        return [path for path, was in readings.items() if path in saved or read(path) != was]

    def _begin_trial(self) -> None:
        self._dismiss_trial()
        if sum(crew.is_retired and not crew.is_on_trial for crew in self._crews) >= MOST_RETIRED:
            if not self._has_said_waiting:
                advice = (
                    f"Steps are still running on {MOST_RETIRED} older versions of the code. The "
                    "reload follows when one of those is done, or its runs are cancelled."
                )
                _log(logging.WARNING, "reload.waiting", advice=advice)
            self._has_said_waiting = True
            return
        new_crew = partial(self._new_crew, on_ready=lambda _: None, is_on_trial=True)
        self._latest = _Generation(new_crew, self._work, self._settings, self._changed)
        self._changed = []
        self._has_said_slow = self._has_said_waiting = False
        self._crews.append(self._latest.crew)
        self._latest.crew.start()

    def _follow_trial(self, trial: _Generation) -> None:
        now = time.monotonic()
        if failure := trial.crew.failure:
            has_place = failure.code != Code.WORKER_CANNOT_START
            self._give_up(failure.message, None if has_place else trial.place)
        elif trial.crew.is_ready:
            self._serving.crew.retire()
            trial.crew.engage()
            self._serving = trial
            _log(logging.INFO, "reload.done", changed=self._names(trial.changed))
        elif now - trial.started_at > LONGEST_IMPORT_SECONDS:
            self._give_up(f"The import has not ended in {LONGEST_IMPORT_SECONDS} s.", trial.place)
        elif now - trial.importing_since > SLOW_IMPORT_SECONDS and not self._has_said_slow:
            self._has_said_slow = True
            advice = "The import has not ended yet. The old tools stay until it does."
            _log(logging.WARNING, "reload.slow", at=trial.place, advice=advice)

    def _give_up(self, error: str, place: str | None) -> None:
        self._dismiss_trial()
        advice = "The old tools stay until the next good save."
        _log(logging.ERROR, "reload.failed", error=error, at=place, advice=advice)

    def _dismiss_trial(self) -> None:
        if self._latest.crew.is_on_trial:
            self._latest.crew.dismiss()

    def _check_settings(self) -> None:
        """The API and the writer read them too, so the children keep to the same ones."""
        before, self._settings_text = self._settings_text, read(self._root / FILE_NAME)
        if self._settings_text == before:
            return
        error = None
        try:
            if load_settings(self._root) == self._settings:
                return
        except StepwellError as refusal:
            error = refusal.message
        advice = f"{FILE_NAME} has changed. Restart `stepwell serve` to take that up."
        _log(logging.WARNING, "reload.needs_restart", error=error, advice=advice)

    def _names(self, paths: list[Path]) -> str:
        names = sorted(str(path.relative_to(self._root)) for path in paths)
        return ",".join(names[:_FILES_NAMED]) + (",…" if len(names) > _FILES_NAMED else "")


def _log(level: int, action: str, **fields: str | None) -> None:
    log.log(level, action, extra={"fields": {key: text for key, text in fields.items() if text}})

"""Which of a checkout's new files git would ignore."""

from pathlib import Path

from stepwell_store.files import paths
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace import ignore_rules, reading
from stepwell_worker.workspace.folders import open_in_place, translating_os_errors
from stepwell_worker.workspace.staging import Staging

_RULES_BYTES = limits.MIB


class Ignores:
    """The rules are those that the workspace will have once the checkout is staged.

    A new `.gitignore` counts even if it is not staged, as one in a cache's folder names itself.
    """

    def __init__(
        self, staging: Staging, checked_out: dict[str, Entry], root: Path, write_back: str | None
    ) -> None:
        self._staging = staging
        self._checked_out = checked_out
        self._root = root
        self._wanted = compile_glob(write_back)
        self._files = {entry.path: entry for entry in staging.page("**/.gitignore", 0, None)[0]}
        self._tracked = {entry.path for entry in staging.page(write_back, 0, None)[0]}
        self._tracked |= {f"{above}/" for path in self._tracked for above in paths.ancestors(path)}
        self._rules: dict[str, list[ignore_rules.Rule]] = {}
        self._ignored_folders: set[str] = set()

    def leaves_out(self, name: str, path: str) -> bool:
        """`name` is the path's spelling on disk. A folder ends in a slash, and is asked first."""
        is_folder, bare = path.endswith("/"), path.removesuffix("/")
        if not is_folder and path in self._tracked:
            return False
        folder = bare[: bare.rfind("/") + 1]
        is_ignored = folder in self._ignored_folders or bare[len(folder) :] == ".git"
        if not is_ignored:
            rules = self._rules_in(name[: name.rfind("/", 0, -1) + 1], folder)
            is_ignored = ignore_rules.is_ignored(rules, bare, is_folder)
        if is_ignored and is_folder:
            self._ignored_folders.add(path)
        return is_ignored and path not in self._tracked

    def _rules_in(self, name: str, folder: str) -> list[ignore_rules.Rule]:
        """Weakest first."""
        if folder not in self._rules:
            above = self._rules[folder[: folder.rfind("/", 0, -1) + 1]] if folder else []
            data = self._read(f"{name}.gitignore", f"{folder}.gitignore")
            own = list(ignore_rules.parse(folder, data))
            self._rules[folder] = above + own if own else above
        return self._rules[folder]

    def _read(self, name: str, path: str) -> bytes:
        place, entry, data = self._root / name, self._files.get(path), b""
        is_written_back = self._wanted.matches(path)
        if (is_written_back or not entry) and place.is_file() and not place.is_symlink():
            with translating_os_errors(path), open(place, "rb", opener=open_in_place) as file:
                data = file.read(_RULES_BYTES + 1)
        elif entry and not (is_written_back and path in self._checked_out):
            data = reading.part(self._staging, entry, 0, _RULES_BYTES + 1)
        if len(data) > _RULES_BYTES:
            raise StepwellError(
                Code.ARTIFACT_CHECKOUT_FAILED,
                f"{quoted(path)} has over 1 MiB of rules. Shorten it, or leave out gitignore=True.",
            )
        return data

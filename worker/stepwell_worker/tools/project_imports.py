"""Importing from a project's folder, in a process that may hold several projects.

Modules keep their real names, so that pickling, logging and a user's own imports work as usual.
Python has one table of them, so where two projects use a name, the one entered last holds it and
the other's modules are set aside until that project is entered again.
"""

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from stepwell_store.protocol.errors import Code, StepwellError

_lock = threading.RLock()
_projects: dict[Path, "ProjectImports"] = {}


class ProjectImports:
    _entered: "ProjectImports | None" = None

    def __init__(self, root: Path) -> None:
        self.root = root
        self.names: set[str] = set()
        self._set_aside: dict[str, ModuleType] = {}

    @classmethod
    def of(cls, folder: Path) -> "ProjectImports":
        root = folder.resolve()
        with _lock:
            project = _projects.setdefault(root, cls(root))
            project.names = _module_names(root)
        return project

    def enter(self) -> None:
        """Give this project's modules their names. With one project this is a comparison."""
        if ProjectImports._entered is not self:
            with _lock:
                self._take(self.names)

    @contextmanager
    def importing(self, modules: Iterable[str]) -> Iterator[None]:
        """While this is open, `modules` cannot come from another project."""
        wanted = {module.partition(".")[0] for module in modules}
        with _lock:
            self._take(self.names | wanted)
            for name in wanted & self.names:
                self._unload_namesake(name)
            others = [str(root) for root in _projects if root != self.root]
            hidden = [entry for entry in sys.path if entry in others]
            sys.path[:] = [entry for entry in sys.path if entry not in hidden]
            importlib.invalidate_caches()
            try:
                yield
            finally:
                sys.path.extend(hidden)

    def _take(self, names: set[str]) -> None:
        held = {name: _folder_of(name) for name in names if name in sys.modules}
        for name, folder in held.items():
            if folder != self.root and folder in _projects:
                _projects[folder]._set_aside.update(_pop_modules(name))
        sys.modules.update(self._set_aside)
        self._set_aside.clear()
        sys.path[:] = [str(self.root), *(entry for entry in sys.path if entry != str(self.root))]
        ProjectImports._entered = self

    def _unload_namesake(self, name: str) -> None:
        if name not in sys.modules or (folder := _folder_of(name)) == self.root:
            return
        if name in sys.stdlib_module_names or (folder and folder.name.endswith("-packages")):
            raise StepwellError(
                Code.TOOL_IMPORT_FAILED,
                f"The project's module {name!r} has the name of a library that is in use. "
                "Rename it, or move it into a package.",
            )
        _pop_modules(name)


def _module_names(root: Path) -> set[str]:
    names = {path.stem for path in root.glob("*.py")}
    names.update(path.parent.name for path in root.glob("*/*.py"))
    return names - {"__main__", "__init__"}


def _folder_of(name: str) -> Path | None:
    """The folder from which an imported top-level module came."""
    module = sys.modules[name]
    file = getattr(module, "__file__", None)
    if file is None:
        return next((Path(path).parent.resolve() for path in getattr(module, "__path__", ())), None)
    folder = Path(file).parent
    return (folder.parent if hasattr(module, "__path__") else folder).resolve()


def _pop_modules(top_name: str) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == top_name]
    return {name: sys.modules.pop(name) for name in names}

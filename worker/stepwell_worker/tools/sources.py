"""Importing a project so that another process can tell when it has changed, or import it again.

Modules are compiled from the very bytes that are reported, and never from cached bytecode, which
Python takes for fresh after an edit that keeps the file's size and second.
"""

import linecache
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from stepwell_worker.tools.registry import submodules

_INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Reading:
    """What an import found at a path, as `read` gives it."""

    path: Path
    content: bytes | None


@dataclass(frozen=True)
class Module:
    """One of the project's. A package without `__init__.py` has its folder, and no source."""

    name: str
    path: Path
    source: bytes | None


def read(path: Path) -> bytes | None:
    """A file's bytes, or the names of a folder's modules. None if there is nothing to import."""
    try:
        if path.is_dir():
            names = submodules([str(path)])
            return os.fsencode("/".join(sorted(names))) or None
        return path.read_bytes()
    except OSError:
        return None


class SourceFinder:
    """For the front of `sys.meta_path`. It reports all that the project's imports depend on.

    The `kept` modules are imported as they were, whatever has become of their files.
    """

    def __init__(
        self,
        root: Path,
        tools: Sequence[str],
        kept: Mapping[str, Module],
        report: Callable[[Reading | Module], None],
    ) -> None:
        self._root = root
        self._tools = tuple(f"{name}." for name in tools)
        self._kept = kept
        self._report = report
        prefixes = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}
        self._environments = [each for each in prefixes if root in each.parents]

    def install(self) -> None:
        for name in self._tools:
            path = self._root.joinpath(*name.split("."))
            for each in path, path.with_suffix(".py"):
                self._report(Reading(each, read(each)))
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self._kept:
            return _spec(self._kept[name])
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        if (spec := next(filter(None, found), None)) is None:
            self._report_missing(name, path)
            return None
        folders = self._own(spec.submodule_search_locations or ())
        if f"{name}.".startswith(self._tools):
            for folder in folders:
                self._report(Reading(folder, read(folder)))
        if spec.origin is None and folders:
            self._report(Module(name, folders[0], None))
        elif type(spec.loader) is SourceFileLoader and (own := self._own([spec.loader.path])):
            self._report(Reading(own[0], source := read(own[0])))
            if source is not None:
                self._report(module := Module(name, own[0], source))
                return _spec(module)
        return spec

    def _report_missing(self, name: str, path: Sequence[str] | None) -> None:
        for folder in self._own(sys.path if path is None else path):
            stem = folder / name.rpartition(".")[2]
            for each in stem, stem / "__init__.py", Path(f"{stem}.py"):
                self._report(Reading(each, None))

    def _own(self, places: Sequence[str]) -> list[Path]:
        """Those that are the project's, and not of an environment in its folder."""
        return [
            path
            for path in (Path(os.path.normpath(Path(each).absolute())) for each in places)
            if path.is_relative_to(self._root)
            and _INSTALLED.isdisjoint(path.relative_to(self._root).parts)
            and not any(map(path.is_relative_to, self._environments))
        ]


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, source: bytes) -> None:
        super().__init__(name, path)
        self._source = source

    def get_code(self, fullname: str) -> CodeType:
        code = compile(self._source, self.path, "exec", dont_inherit=True)
        # Tracebacks show the lines that run. An entry without a time is never read again.
        lines = [f"{line}\n" for line in decode_source(self._source).split("\n")]
        linecache.cache[self.path] = (len(self._source), None, lines, self.path)
        return code


def _spec(module: Module) -> ModuleSpec | None:
    if module.source is None:
        spec = ModuleSpec(module.name, None, is_package=True)
        spec.submodule_search_locations = [str(module.path)]
        return spec
    loader = _Loader(module.name, str(module.path), module.source)
    return spec_from_file_location(module.name, module.path, loader=loader)

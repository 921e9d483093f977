"""Finding a project's tools, and looking tools up by name."""

import difflib
import importlib
import pkgutil
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast

from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import DEFAULT_QUEUE
from stepwell_worker.tools.builtin.file_tools import BUILT_IN, EXTRA
from stepwell_worker.tools.callables import source_of
from stepwell_worker.tools.declaration import Tool, is_tool, tool_of
from stepwell_worker.tools.parameters import bad_definition
from stepwell_worker.tools.project_imports import ProjectImports
from stepwell_worker.tools.workflows import bad_workflow

RESERVED_NAMES = frozenset(tool.name for tool in BUILT_IN["read-write"] + EXTRA["read-write"])
_NAMES_SHOWN = 20


class Registry:
    """The tools that a worker can run: the built-in ones that `access` allows, then `tools`."""

    def __init__(self, tools: Iterable[Tool], access: str, extra: Sequence[str] = ()) -> None:
        self._access = access
        self._by_name = {tool.name: tool for tool in BUILT_IN[access]}
        self._by_name |= {tool.name: tool for tool in EXTRA[access] if tool.name in extra}
        self.workflows: dict[str, Tool] = {}
        for tool in tools:
            refuse = bad_workflow if tool.is_workflow else bad_definition
            if tool.name in RESERVED_NAMES:
                raise refuse(
                    tool.name, f"in {_origin(tool)} has a name reserved for a built-in. Rename it"
                )
            if earlier := self._by_name.get(tool.name) or self.workflows.get(tool.name):
                raise refuse(
                    tool.name,
                    f"is a duplicate: it is in {_origin(earlier)} and in {_origin(tool)}. "
                    "Rename one of them",
                )
            (self.workflows if tool.is_workflow else self._by_name)[tool.name] = tool
        self.offered = list(self._by_name.values())
        queues = (each.queue for each in (*self.offered, *self.workflows.values()))
        self.queues = list(dict.fromkeys([DEFAULT_QUEUE, *queues]))

    def get(self, name: str) -> Tool:
        if tool := self._by_name.get(name):
            return tool
        raise StepwellError(
            Code.TOOL_NOT_FOUND, f"There is no tool {quoted(name)}. {self._hint(name)}"
        )

    def workflow(self, name: str) -> Tool:
        if found := self.workflows.get(name):
            return found
        if name in self._by_name:
            hint = "That is a tool: call it from a script or a workflow."
        elif self.workflows:
            hint = _closest(name, self.workflows)
        else:
            hint = "This project has none: declare one with @workflow in tools.py."
        raise StepwellError(Code.WORKFLOW_NOT_FOUND, f"There is no workflow {quoted(name)}. {hint}")

    def target(self, name: str) -> Tool:
        """A workflow or a tool. They share their names."""
        if found := self.workflows.get(name):
            return found
        if self.workflows and name not in self._by_name and name not in RESERVED_NAMES:
            hint = _closest(name, self._by_name | self.workflows)
            message = f"There is no tool or workflow {quoted(name)}. {hint}"
            raise StepwellError(Code.TOOL_NOT_FOUND, message)
        return self.get(name)

    def declaration(self, function: Callable[..., Any]) -> Tool:
        """Of a function that a workflow names. A unit test's registry learns of tools here."""
        return tool_of(function)

    def _hint(self, name: str) -> str:
        if name in self.workflows:
            return "That is a workflow: submit it as one, or start it with wf.spawn."
        if any(tool.name == name for tool in EXTRA[self._access]):
            return "Add it to artifacts.extra_tools in stepwell.toml."
        if name in RESERVED_NAMES:
            return f"This project sets artifacts.access to {self._access!r}."
        if not self._by_name:
            return "This project has none: declare one with @tool in tools.py."
        return _closest(name, self._by_name)


def _closest(name: str, names: Collection[str]) -> str:
    closest = difflib.get_close_matches(name[:100], names, _NAMES_SHOWN, cutoff=0)
    return f"Use one of: {', '.join(closest)}{', …' if len(names) > _NAMES_SHOWN else ''}."


def load_tools(
    project: Path, modules: Sequence[str] | None, known: Collection[str] | None = None
) -> list[Tool]:
    """Import `modules` from `project`, packages with their submodules, and give their tools.

    `known` names the project's modules, where those are not the ones that are on disk now.
    """
    imports = ProjectImports.of(project)
    if modules is None:
        modules = ["tools"] if "tools" in (imports.names if known is None else known) else []
    if not modules:
        return []
    with imports.importing(modules):
        loaded = [each for name in modules for each in _with_submodules(name, imports.root, known)]
    # One function that several modules import is still one tool.
    found = [value for module in loaded for value in vars(module).values() if is_tool(value)]
    # A method is a new object each time that it is looked up, but an equal one.
    functions = {each if isinstance(each, MethodType) else id(each): each for each in found}
    return [replace(tool_of(each), enter_project=imports.enter) for each in functions.values()]


def _with_submodules(name: str, root: Path, known: Collection[str] | None) -> Iterator[ModuleType]:
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise StepwellError(Code.TOOL_IMPORT_FAILED, _import_problem(name, root, error)) from error
    yield module
    if known is not None and name in known:
        children = {each.removeprefix(f"{name}.") for each in known if each.startswith(f"{name}.")}
    else:
        children = submodules(list(vars(module).get("__path__", ())))
    for child in sorted(filter(_is_loaded, children)):
        yield from _with_submodules(f"{name}.{child}", root, known)


def submodules(folders: list[str]) -> set[str]:
    """The names of those that are loaded with a package of tools."""
    children = {child.name for child in pkgutil.iter_modules(folders)}
    # pkgutil passes over a folder that has no __init__.py.
    children.update(file.parent.name for folder in folders for file in Path(folder).glob("*/*.py"))
    return set(filter(_is_loaded, children))


def _is_loaded(child: str) -> bool:
    return "." not in child and not child.startswith("__")


def _import_problem(name: str, root: Path, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        return (
            f"There is no module {name!r} in {root}. Create it, or correct `tools` in "
            "stepwell.toml, which takes module names such as 'tools' or 'billing.tools'."
        )
    cause = f"{type(error).__name__}: {error}"
    if isinstance(error, StepwellError):
        cause = error.message
    elif isinstance(error, SyntaxError):
        cause = f"{type(error).__name__}: {error.msg}"
    return f"Cannot import the tool module {name!r}{_place(root, error)}: {cause}"


def _place(root: Path, error: BaseException) -> str:
    """The innermost line of the project's own code, or failing that of any code."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f" ({error.filename}, line {error.lineno})"
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if Path(frame.filename).is_relative_to(root)
        and not {"site-packages", "stepwell_worker"} & set(Path(frame.filename).parts)
    ]
    frame = (own or frames)[-1]
    return f" ({frame.filename}, line {frame.lineno})"


def _origin(tool: Tool) -> str:
    code = cast(FunctionType, source_of(tool.function)).__code__
    return f"{code.co_filename}, line {code.co_firstlineno}"

"""The flags that commands share, each with its `STEPWELL_*` variable."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from stepwell.runtime import logs

Command: TypeAlias = Callable[..., None]


def group(name: str, build: Callable[..., object], *only: str) -> Callable[[Command], Command]:
    """Give a command the flags that `build` takes, or `only` those.

    The command's parameter `name` gets what `build` makes of them.
    """
    declared = inspect.signature(build).parameters
    shared = [declared[flag] for flag in only or declared]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_group(**given: Any) -> None:
            built = build(**{each.name: given.pop(each.name) for each in shared})
            command(**given, **{name: built})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        listed = sorted(own + shared, key=lambda each: each.name == "as_json")  # --json comes last.
        with_group.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
        return with_group

    return decorate


def _flag(name: str, metavar: str, help: str, **more: Any) -> Any:
    variable = f"STEPWELL_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=help, **more)


def _trimmed(text: str | None) -> str | None:
    return text and text.strip()


def _keyword(text: str | None) -> str | None:
    return text and text.strip().lower()


def _choice(name: str, choices: Collection[str], help: str) -> Any:
    def checked(text: str) -> str:
        if (word := text.strip().lower()) not in choices:
            raise typer.BadParameter(f"use one of {', '.join(choices)}.")
        return word

    return _flag(name, "|".join(choices), help, callback=checked)


Project = Annotated[Path, _flag("project", "DIR", "The project's folder.")]
Db = Annotated[
    Path | None,
    _flag("db", "FILE", "The database; by default .stepwell/stepwell.db in the project."),
]
Broker = Annotated[str | None, _flag("broker", "URL", "Redis, as in redis://localhost:6379/0.")]
Namespace = Annotated[
    str, _flag("namespace", "NAME", "The prefix of all that is kept in Redis.", callback=_trimmed)
]
Host = Annotated[str, _flag("host", "ADDRESS", "The address to listen on.", callback=_trimmed)]
Port = Annotated[int, _flag("port", "PORT", "The port to listen on.")]
Concurrency = Annotated[int | None, _flag("concurrency", "N", "How many runs to work on at once.")]
Pool = Annotated[
    str | None,
    _flag("pool", "KIND", "Where tools run: supervised, threads or prefork.", callback=_keyword),
]
Queues = Annotated[
    str | None, _flag("queues", "A,B", "The queues to work on; by default all of the project's.")
]
Grace = Annotated[
    float, _flag("grace", "SECONDS", "How long steps in flight may go on after a stop signal.")
]
Reload = Annotated[bool, _flag("reload", "", "Take up tools and workflows as they are saved.")]
Url = Annotated[
    str | None,
    _flag("url", "URL", "The server; by default the project's own, or none.", callback=_trimmed),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Thread = Annotated[str | None, typer.Option("--thread", metavar="ID", help="A thread.")]
RequiredThread = Annotated[str, typer.Option(metavar="ID", help="The thread, created if need be.")]
AsOfRun = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="The files as of this run.")
]
LogFormat = Annotated[str, _choice("log-format", logs.FORMATS, "How log lines are written.")]
LogLevel = Annotated[str, _choice("log-level", logs.LEVELS, "The least that is logged.")]

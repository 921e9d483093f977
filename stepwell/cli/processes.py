"""The commands that run until they are signalled, and the one that checks on them."""

from typing import Annotated, Literal

import typer

from stepwell.cli import flags
from stepwell.config.options import Options
from stepwell.runtime import logs

commands = typer.Typer()

_STORE = ("project", "db", "broker", "namespace")
_LISTENING = ("host", "port")
_WORKING = ("concurrency", "pool", "queues", "grace")
_LOGGING = ("log_format", "log_level")


def _configure(
    project: flags.Project = Options.project,
    db: flags.Db = None,
    broker: flags.Broker = None,
    namespace: flags.Namespace = Options.namespace,
    host: flags.Host = Options.host,
    port: flags.Port = Options.port,
    concurrency: flags.Concurrency = None,
    pool: flags.Pool = None,
    queues: flags.Queues = None,
    grace: flags.Grace = Options.grace,
    reload: flags.Reload = False,
    log_format: flags.LogFormat = "text",
    log_level: flags.LogLevel = "info",
) -> Options:
    """Every flag of a process. Each command names those that it takes."""
    logs.configure(log_level, log_format)
    return Options(
        project, db, broker, namespace, host, port, concurrency, pool, _names(queues), grace, reload
    )


def _names(text: str | None) -> tuple[str, ...] | None:
    """The distinct names in a comma-separated flag."""
    if text is None:
        return None
    return tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


@commands.command()
@flags.group("options", _configure)
def serve(options: Options) -> None:
    """Run the API, the writer and a worker together.

    Nothing else is needed. With --broker, workers on other machines can join it.
    """
    from stepwell.runtime import roles

    roles.serve(options)


@commands.command()
@flags.group("options", _configure, *_STORE, *_LISTENING, *_LOGGING)
def api(options: Options) -> None:
    """Run the HTTP API, on the database's host. Needs --broker."""
    from stepwell.runtime import roles

    roles.api(options)


@commands.command()
@flags.group("options", _configure, *_STORE, *_LOGGING, "grace")
def writer(options: Options) -> None:
    """Run the database's one writer. Needs --broker."""
    from stepwell.runtime import roles

    roles.writer(options)


@commands.command()
@flags.group("options", _configure, "project", "broker", "namespace", *_WORKING, *_LOGGING)
def worker(options: Options) -> None:
    """Run the project's tools, on any machine. Needs --broker."""
    from stepwell.runtime import roles

    roles.worker(options)


@commands.command()
@flags.group("options", _configure, *_STORE, *_LISTENING)
def health(
    options: Options,
    role: Annotated[Literal["api", "writer", "worker"], typer.Option(help="The role to check.")],
) -> None:
    """Exit 0 if a role is working on this host, else 1 with the cause.

    Give it the flags that the role was started with.
    """
    from stepwell.runtime import roles

    roles.check(role, options)
    typer.echo(f"{role}: ok")

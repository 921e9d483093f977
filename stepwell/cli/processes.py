"""The commands that run until they are signalled, and the one that checks on them."""

from typing import Annotated, Literal

import typer

from stepwell.cli import flags
from stepwell.config.options import Options
from stepwell.runtime import logs

commands = typer.Typer()


@commands.command()
def serve(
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
    log_format: flags.LogFormat = "text",
    log_level: flags.LogLevel = "info",
) -> None:
    """Run the API, the writer and a worker in one process.

    Nothing else is needed. With --broker, workers on other machines can join it.
    """
    logs.configure(log_level, log_format)
    options = Options(
        project=project,
        db=db,
        broker=broker,
        namespace=namespace,
        host=host,
        port=port,
        concurrency=concurrency,
        pool=pool,
        queues=flags.names(queues),
        grace=grace,
    )
    from stepwell.runtime import roles

    roles.serve(options)


@commands.command()
def api(
    project: flags.Project = Options.project,
    db: flags.Db = None,
    broker: flags.Broker = None,
    namespace: flags.Namespace = Options.namespace,
    host: flags.Host = Options.host,
    port: flags.Port = Options.port,
    log_format: flags.LogFormat = "text",
    log_level: flags.LogLevel = "info",
) -> None:
    """Run the HTTP API, on the database's host. Needs --broker."""
    logs.configure(log_level, log_format)
    options = Options(project, db, broker, namespace, host, port)
    from stepwell.runtime import roles

    roles.api(options)


@commands.command()
def writer(
    project: flags.Project = Options.project,
    db: flags.Db = None,
    broker: flags.Broker = None,
    namespace: flags.Namespace = Options.namespace,
    log_format: flags.LogFormat = "text",
    log_level: flags.LogLevel = "info",
    grace: flags.Grace = Options.grace,
) -> None:
    """Run the database's one writer. Needs --broker."""
    logs.configure(log_level, log_format)
    options = Options(project, db, broker, namespace, grace=grace)
    from stepwell.runtime import roles

    roles.writer(options)


@commands.command()
def worker(
    project: flags.Project = Options.project,
    broker: flags.Broker = None,
    namespace: flags.Namespace = Options.namespace,
    concurrency: flags.Concurrency = None,
    pool: flags.Pool = None,
    queues: flags.Queues = None,
    grace: flags.Grace = Options.grace,
    log_format: flags.LogFormat = "text",
    log_level: flags.LogLevel = "info",
) -> None:
    """Run the project's tools, on any machine. Needs --broker."""
    logs.configure(log_level, log_format)
    options = Options(
        project=project,
        broker=broker,
        namespace=namespace,
        concurrency=concurrency,
        pool=pool,
        queues=flags.names(queues),
        grace=grace,
    )
    from stepwell.runtime import roles

    roles.worker(options)


@commands.command()
def health(
    role: Annotated[Literal["api", "writer", "worker"], typer.Option(help="The role to check.")],
    project: flags.Project = Options.project,
    db: flags.Db = None,
    broker: flags.Broker = None,
    namespace: flags.Namespace = Options.namespace,
    host: flags.Host = Options.host,
    port: flags.Port = Options.port,
) -> None:
    """Exit 0 if a role is working on this host, else 1 with the cause.

    Give it the flags that the role was started with.
    """
    options = Options(project, db, broker, namespace, host, port)
    from stepwell.runtime import roles

    roles.check(role, options)
    typer.echo(f"{role}: ok")

"""What every command that talks to a project starts with."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from stepwell.cli.output import Output
from stepwell.client import Client
from stepwell.client.drivers import Blocking
from stepwell.client.workspaces import Workspace
from stepwell.config.options import Options
from stepwell.runtime import logs
from stepwell.runtime.discovery import Need, Reached, reach

GRACE_SECONDS = 2


@contextmanager
def opened(
    url: str | None, project: Path, db: Path | None, need: Need
) -> Iterator[tuple[Reached, Output]]:
    out = Output()
    # Without workers, the engine's warnings would only be about the parts left out on purpose.
    logs.configure(logging.WARNING if need == "work" else logging.ERROR)
    if need == "work" and not url:
        out.keep_to_itself()
    with reach(url, Options(project, db, grace=GRACE_SECONDS), need) as reached:
        yield reached, out


@contextmanager
def session(
    url: str | None, project: Path, db: Path | None, need: Need = "read"
) -> Iterator[tuple[Client, Output]]:
    with opened(url, project, db, need) as (reached, out):
        yield reached.client, out


@contextmanager
def workspace(
    url: str | None, project: Path, db: Path | None, thread: str | None, run: str | None
) -> Iterator[tuple[Workspace[Blocking], Output]]:
    if (thread is None) == (run is None):
        raise typer.BadParameter("give either --thread ID or --run ID.")
    with session(url, project, db) as (client, out):
        if thread is not None:
            yield client.threads.workspace(thread), out
        else:
            yield client.runs.workspace(run or ""), out

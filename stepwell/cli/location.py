"""The flags that say where a command finds Stepwell and how it prints, and connecting there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from stepwell.cli import flags
from stepwell.config.options import Options
from stepwell.runtime import logs

if TYPE_CHECKING:
    from stepwell.cli.output import Output
    from stepwell.client.clients import Client
    from stepwell.client.drivers import Blocking
    from stepwell.client.workspaces import Workspace
    from stepwell.runtime.discovery import Connection, Need

_GRACE_SECONDS = 2


@dataclass(frozen=True)
class Location:
    """A server's URL, or else a project, which may or may not have a server running."""

    url: flags.Url = None
    project: flags.Project = Options.project
    db: flags.Db = None
    as_json: flags.AsJson = False

    @property
    def options(self) -> Options:
        return Options(self.project, self.db, grace=_GRACE_SECONDS)

    @contextmanager
    def connect(self, need: "Need") -> Iterator[tuple["Connection", "Output"]]:
        from stepwell.cli.output import Output
        from stepwell.runtime import discovery

        out = Output(self.as_json)
        # Without workers, the engine's warnings would only be about the parts left out on purpose.
        logs.configure(logging.WARNING if need == "work" else logging.ERROR)
        if need == "work" and not self.url:
            out.reserve_stdout()
        with discovery.connect(self.url, self.options, need) as connection:
            yield connection, out


@dataclass(frozen=True)
class WorkspaceLocation(Location):
    """The files of a thread there, or those as of a run."""

    thread: flags.Thread = None
    run: flags.AsOfRun = None

    @contextmanager
    def open(self) -> Iterator[tuple["Workspace[Blocking]", "Output"]]:
        with self.open_with_client() as (_, files, out):
            yield files, out

    @contextmanager
    def open_with_client(self) -> Iterator[tuple["Client", "Workspace[Blocking]", "Output"]]:
        if (self.thread is None) == (self.run is None):
            raise typer.BadParameter("give either --thread ID or --run ID.")
        with self.connect("read") as (connection, out):
            client = connection.client
            if self.thread is not None:
                yield client, client.threads.workspace(self.thread), out
            else:
                yield client, client.runs.workspace(self.run or ""), out


PLACE = ("url", "project", "db")
with_location = flags.group("location", Location)
with_workspace = flags.group("workspace", WorkspaceLocation, "thread", "run", *PLACE, "as_json")

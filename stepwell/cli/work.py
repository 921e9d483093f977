"""The flags that say what a run does, which `run` and `schedule set` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepwell.cli.messages import MessageOptions
from stepwell.cli.tenants import Tenant
from stepwell.config.ages import seconds_of

if TYPE_CHECKING:
    from stepwell.cli.attachments import Attachment


@dataclass(frozen=True)
class Work:
    script: Annotated[
        Path | None, typer.Argument(metavar="[SCRIPT]", help="A JSON file of steps; - for stdin.")
    ] = None
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Call one tool.")] = None
    workflow: Annotated[str | None, typer.Option(metavar="NAME", help="Run a workflow.")] = None
    args: Annotated[
        str | None, typer.Option(metavar="JSON", help="The tool's or the workflow's arguments.")
    ] = None
    message: Annotated[str | None, typer.Option(metavar="TEXT", help="Ask the model.")] = None
    thread: Annotated[
        str | None, typer.Option(metavar="ID", help="Run in this thread, created if need be.")
    ] = None
    tenant: Tenant = None
    timeout: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Fail the run this long after its start: 90s, 15m, 2h."),
    ] = None

    def read(self, asking: MessageOptions) -> tuple[dict[str, Any], list["Attachment"]]:
        """Arguments for `runs.create`, and the local files to be written before it."""
        from stepwell.cli import scripts

        self._check(asking)
        seconds = self._timeout_seconds()
        options, files = asking.read()
        return {
            "script": scripts.steps_of(self.script, self.tool, self.args),
            "workflow": self.workflow and self.workflow.strip(),
            "arguments": None if self.workflow is None else scripts.arguments_of(self.args),
            "message": self.message,
            "thread_id": self.thread,
            "tenant": self.tenant,
            "timeout_seconds": seconds,
            **options,
        }, files

    def _check(self, asking: MessageOptions) -> None:
        kinds = self.script, self.tool, self.workflow, self.message
        if sum(kind is not None for kind in kinds) != 1:
            problem = "give one of SCRIPT, --tool NAME, --workflow NAME and --message TEXT."
            raise typer.BadParameter(problem)
        if self.args is not None and self.tool is None and self.workflow is None:
            raise typer.BadParameter("--args goes with --tool or --workflow.")
        if self.message is None and asking.given:
            raise typer.BadParameter(f"{asking.given[0]} goes with --message.")
        if self.thread is None and asking.attach_path:
            problem = "--attach-path goes with --thread. For a local file, give --attach."
            raise typer.BadParameter(problem)

    def _timeout_seconds(self) -> float | None:
        if self.timeout is None:
            return None
        if seconds := seconds_of(self.timeout) or seconds_of(f"{self.timeout}s"):
            return seconds
        problem = "give seconds above 0, or a number and one of s, m (minutes), h, d and w."
        raise typer.BadParameter(problem, param_hint="--timeout")

"""The flags of `run` that go with a message."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from stepwell.cli.attachments import Attachment
    from stepwell.cli.output import Output
    from stepwell.runtime.discovery import Connection


@dataclass(frozen=True)
class MessageOptions:
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="One of the project's [models.NAME]; by default [model]."
        ),
    ] = None
    max_turns: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How often the model may be asked.")
    ] = None
    max_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Its input and output, in all.")
    ] = None
    output_schema: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A JSON Schema that its answer must fit; - for stdin."),
    ] = None
    attach: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Show it a local image or PDF. May be repeated."),
    ] = None
    attach_path: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Show it one that the thread has. May be repeated."),
    ] = None

    @property
    def given(self) -> list[str]:
        names = (name for name, value in vars(self).items() if value not in (None, []))
        return [f"--{name.replace('_', '-')}" for name in names]

    def read(self) -> tuple[dict[str, Any], list["Attachment"]]:
        """Arguments for `runs.create`, and the local files to be written before it."""
        from stepwell.cli import attachments, scripts

        files = attachments.of_message(self.attach or [])
        return {
            "model": self.model and self.model.strip(),
            "max_turns": self.max_turns,
            "max_tokens": self.max_tokens,
            "output_schema": self.output_schema and scripts.read_schema(self.output_schema),
            "attachments": [*(self.attach_path or ()), *(each.path for each in files)] or None,
        }, files


def write(
    connection: "Connection",
    out: "Output",
    thread: str | None,
    tenant: str | None,
    files: list["Attachment"],
    waits: bool,
) -> str:
    """Put a message's local files in its thread, which is a new one if need be, and give that."""
    from stepwell.cli import attachments, following

    client = connection.client
    if thread is None:
        thread = client.threads.create(tenant=tenant).id
        out.note(f"The attachments go into a new thread. To go on in it: --thread {thread}")
    with out.on_interrupt("Stopped. The message was not sent."):
        run = attachments.send(
            client,
            out,
            files,
            lambda entries: client.runs.create(
                [{"type": "artifact.write", "files": entries}], thread_id=thread
            ),
        )
        if waits:
            following.wait(connection, out, run).result()
    return thread

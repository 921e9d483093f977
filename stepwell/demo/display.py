"""Prints the API's answers for a person."""

import json
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stepwell_store.protocol.resources import Event, File

_EVENT_STYLES = {"run": "bold", "tool": "cyan", "artifact": "green"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Display:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)

    def heading(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def note(self, text: str) -> None:
        self._console.print(f"\n{text}", soft_wrap=True)

    def events(self, events: list[Event]) -> None:
        table = Table(box=None, show_header=False)
        table.add_column(justify="right", style="dim")
        table.add_column(no_wrap=True)
        table.add_column(overflow="fold")
        for event in events:
            kind = Text(event.type, _EVENT_STYLES.get(event.type.partition(".")[0], ""))
            table.add_row(str(event.sequence), kind, _detail(event.type, event.payload))
        self._console.print(table)

    def files(self, files: list[File]) -> None:
        table = Table(box=None, header_style="dim")
        for name in ("path", "version", "type", "bytes", "sha-256"):
            table.add_column(name, justify="right" if name in ("version", "bytes") else "left")
        for file in files:
            cells = (file.path, file.version, file.mime_type, file.size_bytes)
            table.add_row(*map(str, cells), file.content_hash[:12])
        self._console.print(Padding(table, (0, 1), expand=False))

    def diff(self, patch: str) -> None:
        for line in patch.splitlines():
            self._console.print(f"  {line}", style=_DIFF_STYLES.get(line[:1]), soft_wrap=True)


def _detail(kind: str, payload: dict[str, Any]) -> str:
    match kind:
        case "tool.call":
            return f"{payload['toolName']} {json.dumps(payload['arguments'])}"
        case "tool.result":
            return json.dumps(payload.get("error") or payload.get("result"))
        case "artifact.file.written":
            return f"{payload['path']} v{payload['version']}, {payload['sizeBytes']} bytes"
    return ""

"""Printing: styled for a terminal, plain for a pipe. Users' text never acts on a terminal."""

import codecs
import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from datetime import datetime
from typing import IO, Any, TypeAlias

import typer
from rich.cells import cell_len

from stepwell.runtime.logs import printable
from stepwell_store.protocol import codec
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.resources import by_json_key

Rows: TypeAlias = Sequence[Sequence[object]]

_LONGEST_DETAIL = 200
_SPOOL_BYTES = 2**20
_STATUSES = {"completed": "green", "failed": "red", "running": "cyan", "cancelled": "yellow"}
_STATUSES |= {"approved": "green", "rejected": "red", "pending": "cyan", "expired": "yellow"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class Output:
    """Results go to stdout, and remarks to stderr."""

    def __init__(self, is_json: bool = False) -> None:
        self.is_json = is_json
        self.stream = sys.stdout
        self.is_terminal = self.stream.isatty()
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._has_colour = self.is_terminal and not is_plain

    def reserve_stdout(self) -> None:
        """From now on, what tools or their child processes print goes to stderr."""
        self.stream = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def write_bytes(self, data: bytes) -> None:
        self.stream.buffer.write(data)
        self.stream.buffer.flush()

    def line(self, text: str) -> None:
        """`text` must be safe already, as what `styled` gives is."""
        self.write(f"{text}\n")

    def write(self, text: str) -> None:
        """Likewise, with no end of line."""
        self.write_bytes(text.encode(self.stream.encoding, "backslashreplace"))

    def styled(self, text: str, colour: str | None = None, bold: bool | None = None) -> str:
        if self._has_colour and (colour or bold):
            return typer.style(printable(text), fg=colour, bold=bold)
        return printable(text)

    def note(self, text: str) -> None:
        typer.echo(printable(text), err=True)

    def json(self, value: object, one_line: bool = False) -> None:
        indent = 2 if self.is_terminal and not one_line else None
        self.line(json.dumps(value, default=as_json, indent=indent))

    def text(self, text: str, is_diff: bool = False, is_exact: bool = True) -> None:
        """`is_exact` gives a pipe the very bytes."""
        if is_exact and not self.is_terminal:
            self.write_bytes(text.encode())
            return
        # A diff shows its carriage returns, since they may be all that differs.
        text = text if is_diff else text.removeprefix("\ufeff").replace("\r\n", "\n")
        for line in text.removesuffix("\n").split("\n") if text else ():
            colour = _DIFF_COLOURS.get(line[:1]) if is_diff else None
            self.line("\t".join(self.styled(part, colour) for part in line.split("\t")))

    def patch(self, fetch: Callable[[IO[bytes]], object], is_exact: bool = True) -> bool:
        """Whether there was any. None of it is printed until it is whole, or a part might apply."""
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            try:
                fetch(spool)
            except OSError as error:
                message = f"The patch does not fit in TMPDIR: {error.strerror}."
                raise StepwellError(Code.PULL_FAILED, message) from None
            spool.seek(0)
            while lines := spool.readlines(_SPOOL_BYTES):
                self.text(b"".join(lines).decode(), is_diff=True, is_exact=is_exact)
            return spool.tell() > 0

    def table(self, value: object, heads: Sequence[str], rows: Rows, if_none: str) -> None:
        """`value` as JSON, or else `rows`. No cell is cut or wrapped, so each can be copied."""
        if self.is_json:
            self.json(value)
            return
        cells = [[self._cell(value) for value in row] for row in rows]
        if not rows:
            self.note(if_none)
        elif not self.is_terminal:
            self.line("\n".join("\t".join(row) for row in cells))
        else:
            widths = [max(map(cell_len, column)) for column in zip(heads, *cells, strict=True)]
            numeric = [any(isinstance(row[n], int) for row in rows) for n in range(len(heads))]
            self.line(self.styled("  ".join(_padded(heads, widths, numeric)).rstrip(), bold=True))
            for row in cells:
                padded = zip(heads, _padded(row, widths, numeric), strict=True)
                self.line("  ".join(self._coloured(*each) for each in padded).rstrip())

    def fields(self, lines: Mapping[str, Sequence[object]]) -> None:
        """Each name beside its lines, unless it has none. Only names start at the margin."""
        width = max(map(len, lines))
        for name, values in lines.items():
            for n, value in enumerate(each for each in values if each is not None):
                label = self.styled(f"{'' if n else name:{width}}", bold=True)
                self.line(f"{label}  {self._coloured(name, self._cell(value))}")

    @contextmanager
    def on_interrupt(self, note: str) -> Iterator[None]:
        """After Ctrl-C, say what became of the work, and exit as a shell expects."""
        try:
            yield
        except KeyboardInterrupt:
            self.note(note)
            raise typer.Exit(130) from None

    @contextmanager
    def progress(self, label: str) -> Iterator[Callable[[int, int | None], None]]:
        """A bar that counts bytes."""
        if not sys.stderr.isatty():
            yield lambda done, total: None
            return
        from rich import progress
        from rich.console import Console

        columns = (
            *(progress.TextColumn(label), progress.BarColumn(), progress.DownloadColumn()),
            *(progress.TransferSpeedColumn(), progress.TimeRemainingColumn()),
        )
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bars:
            task = bars.add_task(label, total=None)
            yield lambda done, total: bars.update(task, completed=done, total=total)

    def _coloured(self, head: str, cell: str) -> str:
        return self.styled(cell, _STATUSES.get(cell.strip()) if head == "status" else None)

    def _cell(self, value: object) -> str:
        if isinstance(value, datetime):
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S}" if self.is_terminal else as_json(value)
        return "-" if value is None else printable(str(value))


class Screen(io.RawIOBase):
    """A file that shows text on a terminal as it is written, with control characters escaped."""

    def __init__(self, out: Output) -> None:
        self._out, self._is_in_line = out, False
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("backslashreplace")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=False)  # Keeps CRLF whole.

    def write(self, data: Any) -> int:
        self._show(self._decoder.decode(data))
        return len(data)

    def finish(self) -> None:
        self._show(self._decoder.decode(b"", final=True))
        if self._is_in_line:
            self._show("\n")

    def _show(self, text: str) -> None:
        if text:
            safe = re.sub(r"[^\t\n]+", lambda run: printable(run[0]), text.replace("\r\n", "\n"))
            self._out.write(safe)
            self._is_in_line = not text.endswith("\n")


def as_json(value: Any) -> Any:
    """A client's value in the API's own spelling."""
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return by_json_key(value) if is_dataclass(value) else codec.tag(value)


def clipped(text: str) -> str:
    return text if len(text) <= _LONGEST_DETAIL else f"{text[:_LONGEST_DETAIL]}…"


def _padded(cells: Sequence[str], widths: list[int], numeric: list[bool]) -> Iterator[str]:
    for cell, width, is_number in zip(cells, widths, numeric, strict=True):
        gap = " " * (width - cell_len(cell))
        yield gap + cell if is_number else cell + gap

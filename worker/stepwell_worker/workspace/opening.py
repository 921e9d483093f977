"""What `ctx.artifacts.open` does in each mode."""

import io
from collections.abc import Callable
from typing import IO, NamedTuple

from stepwell_store.files import media_types, rules
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.reader import Reader
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.uploading import upload
from stepwell_worker.workspace.writer import TextWriter, Writer

_READ_BUFFER_BYTES = 64 * limits.KIB


class Text(NamedTuple):
    """The options of the text modes."""

    encoding: str | None
    errors: str | None
    newline: str | None

    def reader(self, file: IO[bytes]) -> io.TextIOWrapper:
        return io.TextIOWrapper(file, self.encoding or "utf-8-sig", self.errors, self.newline)

    def writer(self, file: Writer) -> TextWriter:
        try:
            return TextWriter(file, self.encoding or "utf-8", self.errors, self.newline)
        except BaseException:
            file.discard()
            raise


def check_mode(mode: str, text: Text, version: int | None) -> None:
    if mode not in ("rb", "r", "wb", "w"):
        problem = (
            f"A file is opened as 'rb', 'r', 'wb' or 'w', not as {mode!r}. To add to one, open it "
            "to read and to write, and copy it over."
        )
    elif "b" in mode and text != (None, None, None):
        problem = f"The mode {mode!r} takes no encoding, errors or newline. Use {mode[0]!r}."
    elif "w" in mode and version is not None:
        problem = "Only a file that is opened to read takes a version. A write adds the next one."
    else:
        return
    raise StepwellError(Code.ARTIFACT_INVALID_MODE, problem)


def to_read(get_staging: Callable[[], Staging], path: str, version: int | None) -> IO[bytes]:
    """`get_staging` is called for each fetch, so that it can refuse a forked child."""
    with get_staging() as staging:
        if (entry := reading.find(staging, path, version)) is None:
            raise rules.no_such_file(path)
    raw = Reader(path, entry.size or 0, lambda at, n: reading.part(get_staging(), entry, at, n))
    return io.BufferedReader(raw, _READ_BUFFER_BYTES)


def to_write(
    staging: Staging, path: str, is_str: bool, mime_type: str | None, executable: bool | None
) -> Writer:
    kind = (
        media_types.inferred(path, is_str) if mime_type is None else media_types.checked(mime_type)
    )

    def stage(file: IO[bytes]) -> None:
        sent = upload(staging, path, file)
        with staging:
            staging.attach(path, sent, kind, is_str or media_types.is_textual(kind), executable)

    with staging:
        staging.check_writable(path)
        return Writer(staging, path, stage)

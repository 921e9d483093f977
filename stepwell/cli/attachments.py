"""The local files of a signal or a message: in the request while they fit, else as uploads."""

import io
import os
import shlex
import unicodedata
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, TypeVar

from stepwell.cli.output import Output
from stepwell.cli.single_files import is_executable, reading, type_of
from stepwell.client.clients import Client
from stepwell_store.files import content, media_types
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

T = TypeVar("T")


class Attachment(NamedTuple):
    path: str
    source: Path


def parse(given: str) -> Attachment:
    """`PATH` or `PATH=LOCAL`."""
    path, equals, local = given.partition("=")
    source = Path(local if equals else path).expanduser()
    if not equals and (source.is_absolute() or ".." in source.parts):
        named = shlex.quote(f"{source.name}={given}")
        message = f"{given} cannot be a path in the workspace. Give it one, as in --file {named}."
        raise StepwellError(Code.ARTIFACT_INVALID_PATH, message)
    return Attachment(path, source)


def of_message(sources: list[Path]) -> list[Attachment]:
    """They get a folder of their own, so that none replaces a file that the thread works on."""
    found: dict[str, Path] = {}
    for source in dict.fromkeys(each.expanduser() for each in sources):
        if not os.path.isfile(source):  # noqa: PTH113 (it raises nothing)
            raise StepwellError(
                Code.REQUEST_INVALID,
                f"{source} is no local file. For one of the thread's, give --attach-path.",
            )
        names = chain([source.name], (f"{source.stem}-{n}{source.suffix}" for n in count(2)))
        paths = (unicodedata.normalize("NFC", f"attachments/{name}") for name in names)
        found[next(path for path in paths if path not in found)] = source
    return [Attachment(*each) for each in found.items()]


def send(
    client: Client,
    out: Output,
    files: list[Attachment],
    request: Callable[[list[JsonObject]], T],
) -> T:
    entries, room = [], limits.REQUEST_BYTES * 11 // 16  # Base64 takes a third more.
    for path, source in files:
        entry: JsonObject = {"path": path}
        with reading(source) as file, out.progress("Uploading") as progress:
            if is_executable(file):
                entry["executable"] = True
            most = min(room, limits.WRITE_BYTES_CEILING)
            if is_executable(file) is not None and os.fstat(file.fileno()).st_size > most:
                entry["mimeType"] = type_of(path, file)
                entry["uploadId"] = client.uploads.create(file, progress=progress).upload_id
            elif len(data := file.read(most + 1)) > most:
                message = f"{source} is a pipe with over {most:,} bytes. Save it to a file first."
                raise StepwellError(Code.ARTIFACT_TOO_LARGE, message)
            else:
                is_text = b"\0" not in data and content.is_utf8(data)
                entry["content"], room = data.decode() if is_text else data, room - len(data)
        entries.append(entry)
    try:
        return request(entries)
    except StepwellError as error:
        if (limit := content.limit_of(error)) is None:
            raise
        return request([_within(client, entry, limit) for entry in entries])


def _within(client: Client, entry: JsonObject, limit: int) -> JsonObject:
    """The entry, as an upload if its content is over the project's limit for one write."""
    rest = dict(entry)
    given = rest.pop("content", b"")
    if len(data := given.encode() if isinstance(given, str) else given) <= limit:
        return entry
    kind = media_types.inferred(entry["path"], isinstance(given, str))
    return rest | {"mimeType": kind, "uploadId": client.uploads.create(io.BytesIO(data)).upload_id}

"""The `artifact.*` steps of a script."""

from stepwell_store.files import content, media_types, paths
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.messages import Entry, PlanRestore
from stepwell_store.protocol.resources import Deletion, FileInfo, by_json_key
from stepwell_worker.tools.context import Context
from stepwell_worker.workspace.artifacts import check_version, info_of
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.view import is_file


def write(step: JsonObject, ctx: Context) -> JsonObject:
    files = step["files"]
    with ctx.artifacts._staging as staging:
        staging.view.prepare_writes(paths.normalize(file["path"]) for file in files)
        uploads = staging.view.uploads([file["uploadId"] for file in files if file.get("uploadId")])
        return _result([info_of(_write(staging, file, uploads)) for file in files])


def _write(staging: Staging, file: JsonObject, uploads: dict[str, Entry]) -> Entry:
    path, mime_type = paths.normalize(file["path"]), file.get("mimeType")
    if file.get("ifVersion") is not None:
        check_version(staging, path, file["ifVersion"])
    if upload_id := file.get("uploadId"):
        kind = media_types.checked(mime_type or media_types.inferred(path, False))
        is_text = media_types.is_textual(kind)
        return staging.attach(path, uploads[upload_id], kind, is_text, file.get("executable"))
    data = codec.decode_content(file["content"])
    prepared = content.prepare(path, data, mime_type, staging.max_write_bytes)
    return staging.write(path, prepared, file.get("executable"))


def delete(step: JsonObject, ctx: Context) -> JsonObject:
    wanted = list(dict.fromkeys(map(paths.normalize, step["paths"])))
    ctx.artifacts._staging.view.prepare_writes(wanted)
    return _result([ctx.artifacts.delete(path) for path in wanted])


def restore(step: JsonObject, ctx: Context) -> JsonObject:
    only, before = step.get("paths"), step.get("beforeRunId")
    only = only and [paths.normalize(path) for path in only]
    query = PlanRestore(ctx.run_id, before or step["runId"], before is not None, only)
    with ctx.artifacts._staging as staging:
        staging.is_restore = True
        wanted = staging.view.ask(query).entries
        staging.view.prepare_writes(entry.path for entry in wanted)
        # Deletions go first, since a file may stand where a folder has to come back.
        deleted = [ctx.artifacts.delete(entry.path) for entry in wanted if not is_file(entry)]
        copied = [info_of(staging.copy(entry, entry.path)) for entry in wanted if is_file(entry)]
    return _result([*deleted, *copied])


BY_TYPE = {"artifact.write": write, "artifact.delete": delete, "artifact.restore": restore}


def _result(receipts: list[FileInfo | Deletion]) -> JsonObject:
    return {"files": [by_json_key(receipt) for receipt in receipts]}

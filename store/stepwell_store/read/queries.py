"""Answers to what workers ask, since they never open the database."""

from stepwell_store.db import blobs
from stepwell_store.db.database import Connection
from stepwell_store.files import rules
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.messages import (
    Answer,
    Entry,
    Files,
    FindUploads,
    FindVersion,
    ListFiles,
    LookUp,
    PlanRestore,
    Query,
    ReadAnswer,
    ReadContent,
    ReadContents,
    ReadConversation,
    ReadJournal,
    ReadPart,
    ReadResults,
    ReadScript,
)
from stepwell_store.read import changes, conversation, journal, runs, uploads, workspaces


def answer(db: Connection, query: Query) -> Answer:
    match query:
        case ReadScript():
            page = runs.script_page(db, runs.head(db, query.run_id).id, query.step)
            if page is None:
                raise StepwellError(Code.REQUEST_INVALID, "The run has no such step.")
            return page
        case ReadConversation():
            return conversation.for_model(db, query)
        case ReadAnswer():
            return conversation.answer(db, query)
        case ReadJournal():
            return journal.page(db, query)
        case ReadResults():
            return journal.results(db, query.run_id, query.step, query.after)
        case FindVersion():
            snapshot = workspaces.of_run(db, query.run_id).snapshot
            latest = workspaces.latest_of(db, snapshot, query.path)
            return Files([workspaces.version_of(db, snapshot, latest, query.version).entry()])
        case PlanRestore():
            return _plan_restore(db, query)
        case LookUp():
            return _look_up(db, query)
        case ListFiles():
            snapshot = workspaces.of_run(db, query.run_id).snapshot
            files, total = snapshot.page(db, compile_glob(query.glob), query.offset, query.limit)
            return Files([version.entry() for version in files], total)
        case ReadContents():
            return Files([], contents={key: blobs.get(db, key) for key in query.content_hashes})
        case ReadPart():
            part = blobs.part(db, query.content_hash, query.start, query.size)
            if isinstance(part, list):
                return Files([], objects=part)
            return Files([], contents={query.content_hash: part})
        case FindUploads():
            run = runs.head(db, query.run_id).id
            return Files([uploads.entry(db, name, run) for name in query.upload_ids])
        case ReadContent():
            data = blobs.get(db, query.content_hash)
            content = data.decode() if query.is_text else data
            return Files([], contents={query.content_hash: content})


def _look_up(db: Connection, query: LookUp) -> Files:
    snapshot = workspaces.of_run(db, query.run_id).snapshot
    found = Files([])
    for path in query.paths:
        latest = snapshot.latest(db, path)
        if latest:
            found.entries.append(latest.entry())
        if latest and latest.hash:
            if query.with_content and not latest.is_streamed:
                found.contents[latest.hash.hex()] = workspaces.content_of(db, latest)
        elif not query.with_content:
            found.entries.extend(version.entry() for version in snapshot.above(db, path))
            if count := snapshot.count_under(db, path, limits.MERGE_FILES + 1):
                found.folders[path] = count
    return found


def _plan_restore(db: Connection, query: PlanRestore) -> Files:
    snapshot = workspaces.of_run(db, query.run_id).snapshot
    span = changes.span_of(db, snapshot, query.target)
    since = span.before if query.before else span.after
    for path in query.paths or ():
        workspaces.latest_of(db, snapshot, path)
    paths = changes.touched(db, snapshot, since) if query.paths is None else sorted({*query.paths})
    entries = []
    for old, new in changes.between(db, snapshot, since, paths):
        entries.append(old.entry() if old else Entry(new.path, 0, None, None, None, False))
        rules.check_restore_size(len(entries))
    return Files(entries)

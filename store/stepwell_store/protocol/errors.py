"""The one error root, and the catalogue of codes."""

from enum import StrEnum, auto
from functools import partial
from typing import Any, NamedTuple


class StepwellError(Exception):
    """A failure with a stable `code` for programs and a `message` that says what to do."""

    def __init__(self, code: str, message: str) -> None:
        code = code.value if isinstance(code, Code) else code
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def quoted(text: str, limit: int = 200) -> str:
    """Quote a user's text for a message: bounded, with control characters escaped."""
    return repr(text) if len(text) <= limit else f"{text[:limit]!r}…"


class Meaning(NamedTuple):
    text: str
    status: int | None = None
    """Of an HTTP response with this error. None for one that only fails a step or a command."""
    retry: bool = True
    """Whether a tool that raises it is tried again. It is not if that would only repeat it."""


_declared: list[Meaning] = []


def _code(text: str, status: int | None = None, *, retry: bool = True) -> Any:
    _declared.append(Meaning(text, status, retry))
    return auto()


_final = partial(_code, retry=False)


class Code(StrEnum):
    """Every code of Stepwell's own. `RUN_NOT_FOUND` is spelled "run.not_found"."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object, **__: object) -> str:
        return name.lower().replace("_", ".", 1)

    API_CANNOT_LISTEN = _code("The port is in use, or the address is not this host's.")
    APPROVAL_DECIDED = _code("The approval has been decided otherwise, or has lapsed.", 409)
    APPROVAL_NOT_FOUND = _code("There is no such approval.", 404)
    APPROVAL_PENDING = _code("A file tool's change waits for a person.")
    APPROVAL_REJECTED = _final("A person declined the call, or nobody decided in time.")
    ARTIFACT_CHECKOUT_FAILED = _final("A checkout's folder could not be written or read.")
    ARTIFACT_DIFF_TOO_LARGE = _final("A version to diff is over 1 MiB.", 413)
    ARTIFACT_DIFF_UNSUPPORTED_MEDIA_TYPE = _final("A version to diff is not text.", 415)
    ARTIFACT_EXISTS = _final("A move's target is already a file.")
    ARTIFACT_INVALID_CONTENT = _final("A file's content is neither text nor bytes.", 400)
    ARTIFACT_INVALID_GLOB = _final("`glob` has unbalanced braces, or is too complex.", 400)
    ARTIFACT_INVALID_MIME_TYPE = _final("A media type is malformed.", 400)
    ARTIFACT_INVALID_MODE = _final("A file was opened in a mode that there is not.")
    ARTIFACT_INVALID_PATH = _final(
        "A path is empty, absolute, too long or leaves the workspace.", 400
    )
    ARTIFACT_INVALID_PATTERN = _final("`pattern` is missing, malformed or too complex.", 400)
    ARTIFACT_INVALID_VERSION = _final(
        "A version is missing, or is not a whole number in range.", 400
    )
    ARTIFACT_NOT_CLOSED = _final("A tool returned while a file that it was writing was open.")
    ARTIFACT_NOT_FOUND = _final("This view of the workspace has no such file.", 404)
    ARTIFACT_NOT_TEXT = _final("A binary file was used as text.")
    ARTIFACT_PATH_CONFLICT = _final("A step uses one path as both a file and a folder.", 400)
    ARTIFACT_PATH_REQUIRED = _final("`path` is missing.", 400)
    ARTIFACT_STAGING_FAILED = _code("The worker's temporary folder could not hold a step's files.")
    ARTIFACT_TOO_LARGE = _final("A file is over `max_write_bytes`, or `max_file_bytes`.", 413)
    ARTIFACT_VERSION_CONFLICT = _final("The file is not at the version that was expected.")
    ARTIFACT_VERSION_NOT_FOUND = _final("The file has not reached that version in this view.", 404)
    AUTH_FORBIDDEN = _code("The token does not allow this request.", 403)
    AUTH_REQUIRED = _code("The token is missing, wrong or expired.", 401)
    BACKUP_EXISTS = _code("The backup's name is taken.")
    BACKUP_FAILED = _code("The backup could not be written.")
    CLIENT_BAD_RESPONSE = _code("What answered is not Stepwell.")
    CLIENT_CLOSED = _code("The client has been closed.")
    CLIENT_FILE_CHANGED = _code("A local file changed while it was being sent.")
    CLIENT_TIMEOUT = _code("The run had not ended when the wait did.")
    CLIENT_UNREACHABLE = _code("The server did not answer.")
    CONFIG_INVALID = _code("A flag, a variable or `stepwell.toml` is wrong.")
    EDIT_AMBIGUOUS = _final("`old` occurs more than once.")
    EDIT_INVALID = _final("`old` is empty, or equal to `new`.")
    EDIT_NO_MATCH = _final("`old` is not in the file.")
    EVENTS_CURSOR_AHEAD = _code("This store never gave out the cursor, or a restore undid it.", 409)
    MODEL_ATTACHMENT_UNSUPPORTED = _code("An attachment is not of a type that the model takes.")
    MODEL_BUDGET_EXCEEDED = _code("The model had not finished after `maxTokens`.")
    MODEL_CONTEXT_EXCEEDED = _code("The message does not fit the model's context.")
    MODEL_FAILED = _code("The provider failed or refused, or its reply was unusable.")
    MODEL_MAX_TURNS = _code("The model had not finished after `maxTurns` or `max_turns_per_run`.")
    MODEL_NOT_CONFIGURED = _code("The project has no model, or none of that name.", 400)
    PROJECT_CANNOT_CREATE = _code("`init` cannot write to the folder.")
    PROJECT_EXISTS = _code("`init` would replace a file.")
    PULL_FAILED = _code("The folder cannot be pulled into.")
    PULL_INCOMPLETE = _code("Some files could not be pulled.")
    PUSH_GIT_FAILED = _code("Git refused to list the repository's files.")
    PUSH_INCOMPLETE = _code("Some files could not be pushed.")
    PUSH_NO_FOLDER = _code("What was to be pushed is not a folder.")
    REQUEST_FOREIGN_HOST = _code("A server without a token was not addressed as localhost.", 421)
    REQUEST_FOREIGN_ORIGIN = _code(
        "A server without a token was called by another origin's page.", 403
    )
    REQUEST_IDEMPOTENCY_CONFLICT = _code("The key belongs to a different request.", 409)
    REQUEST_INVALID = _code("The body, a parameter or a header is malformed.", 400)
    REQUEST_RANGE_NOT_SATISFIABLE = _code("The range starts past the end of the file.", 416)
    REQUEST_TOO_LARGE = _code(
        "The body is too long or too deep, or a part of it has too many entries.", 413
    )
    REQUEST_UNSUPPORTED_MEDIA_TYPE = _code(
        "A server without a token takes only `application/json`.", 415
    )
    RESTORE_EXISTS = _code("There is already a database where the restored one would go.")
    RESTORE_FAILED = _code("The database could not be restored.")
    ROUTE_METHOD_NOT_ALLOWED = _code(
        "The path does not take this method. `Allow` lists those it does.", 405
    )
    ROUTE_NOT_FOUND = _code("There is no such route.", 404)
    RUN_CANCELLED = _code("The result of a cancelled run was asked for.")
    RUN_ENDED = _code("A signal was sent to a run that has ended.", 409)
    RUN_HAS_PARENT = _code("A child is deleted only with its parent.", 409)
    RUN_IN_THREAD = _code("A thread's run cannot be deleted alone.", 409)
    RUN_NOT_FOUND = _code("There is no such run, or none in this workspace's history.", 404)
    RUN_NOT_RESUMABLE = _code(
        "The run has not failed, or a later run of its thread has started.", 409
    )
    RUN_TIMED_OUT = _code("The run had not ended after its `timeoutSeconds`.")
    RUN_UNFINISHED = _code(
        "A run that is in the way of a fork, a deletion or a schedule goes on.", 409
    )
    SCHEDULE_NOT_FOUND = _code("There is no such schedule.", 404)
    STEP_ENDED = _code("A tool used its files after its attempt was over.")
    STEP_FORKED_CHILD = _code("A tool's forked child used its files.")
    STEP_INTERRUPTED = _code("The worker shut down during the attempt.")
    STEP_LOOP_BLOCKED = _code("Another async tool held the event loop.")
    STEP_TOO_LARGE = _final("A step has over 1,000 files.", 413)
    STEP_WORKER_LOST = _code("The step's worker died, went silent or could not go on.")
    STORAGE_NOT_CONFIGURED = _code("Files are in an object store, but `[storage]` is unset.", 503)
    STORAGE_UNAVAILABLE = _code("The object store is away, slow or refusing. Try again.", 503)
    STORE_CANNOT_OPEN = _code("The database's file cannot be opened.", 503)
    STORE_DAMAGED = _code("Something in the database cannot be read.", 503)
    STORE_FOREIGN = _code("The database's file belongs to another program.", 503)
    STORE_FULL = _code("The database's disk has no room for a streamed file.", 507)
    STORE_LOCKED = _code("Another writer has the database or the namespace.")
    STORE_NAMESPACE_MISMATCH = _code("The namespace belongs to another database.")
    STORE_NOT_FOUND = _code("There is no database at that path.")
    STORE_SUPERSEDED = _code("A restored copy has taken this database's place in the namespace.")
    STORE_TOO_NEW = _code("A newer Stepwell has migrated the database.", 503)
    STORE_UNAVAILABLE = _code("The database, the broker or the writer is away. Try again.", 503)
    SYSTEM_UNSUPPORTED = _code("Stepwell does not run on this system.")
    TENANT_DELETING = _code("The tenant is being deleted.", 409)
    THREAD_BUSY = _code("A file tool was not called, since a run of its thread is waiting.")
    THREAD_EXISTS = _code("The ID has been used.", 409)
    THREAD_NOT_FOUND = _code("There is no such thread.", 404)
    TOOL_FAILED = _code("The tool raised an exception.")
    TOOL_IMPORT_FAILED = _code("A module of tools cannot be imported.")
    TOOL_INTERRUPTED = _code("Told to a model, of a call whose run ended first.")
    TOOL_INVALID_ARGUMENTS = _final("The arguments do not fit the tool.")
    TOOL_INVALID_DEFINITION = _final("The function cannot be a tool.")
    TOOL_INVALID_RESULT = _final("The result cannot be stored as JSON.")
    TOOL_NOT_FOUND = _final("The project has no such tool.")
    TOOL_RETRY = _code("The tool asked to run again.")
    TOOL_TIMEOUT = _code("The tool outlasted its `timeout`.")
    UPLOAD_NOT_FOUND = _final("There is no such upload, or its day is over.", 404)
    WORKER_CANNOT_START = _code("The process that runs tools keeps failing to start.")
    WORKER_FAILED = _code("The worker can no longer take tasks.")
    WORKFLOW_DIVERGED = _code("Changed code asks for a recorded step with other arguments.")
    WORKFLOW_FAILED = _code("The workflow raised an exception, or its body blocked.")
    WORKFLOW_INVALID_ARGUMENTS = _final("The arguments do not fit the workflow, or a `wf` method.")
    WORKFLOW_INVALID_DEFINITION = _final("The function cannot be a workflow.")
    WORKFLOW_NOT_FOUND = _final("The project has no such workflow.")
    WORKFLOW_OUTSIDE_BODY = _final("`wf` was used inside a step, or after its run.")
    WORKFLOW_TOO_LARGE = _final("A workflow has too many steps, waits, children or signals.", 413)
    WORKSPACE_CONFLICT = _final("A child and its parent changed a path differently.")
    WORKSPACE_TOO_LARGE = _final("The workspace would have over 100,000 files.")


MEANINGS: dict[str, Meaning] = dict(zip(Code, _declared, strict=True))

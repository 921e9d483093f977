"""Each route's description, by its method and path."""

from stepwell_api.http import requests
from stepwell_api.http.parameters import METADATA_FILTERS
from stepwell_api.openapi import errors, workspaces
from stepwell_api.openapi.parts import (
    CURSOR,
    NUMBER,
    WITH_CONTENT,
    Operation,
    answer,
    empty,
    limit,
    query,
    request_header,
)
from stepwell_api.openapi.schemas import OBJECT, TEXT, TIME, array, enum, ref
from stepwell_store.read import events, runs

_KEY = TEXT | {"minLength": 1, "maxLength": 255}
_OF_SUBMISSION = (
    *("artifact.invalid_content", "artifact.invalid_mime_type", "artifact.invalid_path"),
    *("artifact.path_conflict", "artifact.too_large", "step.too_large", "model.not_configured"),
    *("request.idempotency_conflict", "run.not_found", "thread.not_found"),
)
_THREAD = query("threadId", TEXT, "Only this thread's. A thread's token needs it.")
_METADATA = query(
    "metadata",
    OBJECT | {"propertyNames": {"pattern": r"^metadata\."}, "maxProperties": METADATA_FILTERS},
    "Parameters such as `metadata.team=web`, each for a top-level key of `metadata`.",
) | {"style": "form", "explode": True}

_RUNS = {
    "POST /v1/runs": Operation(
        "createRun",
        "Runs",
        "Submit a run",
        {202: answer("The run, which is on disk.", "Run")},
        [request_header("Idempotency-Key", _KEY, "The same key and request give the same run.")],
        requests.RunRequest,
        _OF_SUBMISSION,
        "A run has either a `script` or a `message`. `instructions` and `tools` go with a message.",
    ),
    "POST /v1/runs/batch": Operation(
        "createRuns",
        "Runs",
        "Submit many runs, all or none",
        {202: answer("The runs, in the order given.", "RunBatch")},
        [request_header("Idempotency-Key", _KEY, "For the runs that have no key of their own.")],
        requests.BatchRequest,
        _OF_SUBMISSION,
    ),
    "GET /v1/runs": Operation(
        "listRuns",
        "Runs",
        "List runs",
        {200: answer("Newest first.", "RunPage")},
        [
            query("status", enum(*runs.STATUSES), "Only runs with this status."),
            _THREAD,
            query("createdAfter", TIME, "Only runs created after this time."),
            _METADATA,
            CURSOR,
            limit(),
        ],
        errors=["thread.not_found"],
    ),
    "GET /v1/runs/{run}": Operation(
        "getRun",
        "Runs",
        "Get a run, or wait for it",
        {200: answer("The run, whether or not it has ended.", "Run")},
        [
            query(
                "wait",
                {"type": "number", "minimum": 0, "maximum": 60, "default": 0},
                "Hold the answer until the run ends, for at most this many seconds.",
            )
        ],
    ),
    "GET /v1/runs/{run}/request": Operation(
        "getRunRequest",
        "Runs",
        "Get the request that made a run",
        {200: answer("As it was submitted.", "RunRequest")},
    ),
    "POST /v1/runs/{run}/cancel": Operation(
        "cancelRun",
        "Runs",
        "Cancel a run",
        {200: answer("The run. One that had already ended is as it was.", "Run")},
    ),
    "POST /v1/runs/{run}/resume": Operation(
        "resumeRun",
        "Runs",
        "Resume a failed run",
        {200: answer("The run, queued again at its failed step.", "Run")},
        errors=["run.not_resumable"],
    ),
    "DELETE /v1/runs/{run}": Operation(
        "deleteRun",
        "Runs",
        "Delete a run that has no thread",
        {204: empty("The run, its events and its files are gone.")},
        errors=["run.in_thread", "run.unfinished"],
    ),
}

_THREADS = {
    "POST /v1/threads": Operation(
        "createThread",
        "Threads",
        "Create a thread, or fork one from a run",
        {201: answer("The thread.", "Thread")},
        body=requests.ThreadRequest,
        errors=["thread.exists", "run.not_found", "run.unfinished"],
    ),
    "GET /v1/threads": Operation(
        "listThreads",
        "Threads",
        "List threads",
        {200: answer("Newest first.", "ThreadPage")},
        [_METADATA, CURSOR, limit()],
    ),
    "GET /v1/threads/{thread}": Operation(
        "getThread", "Threads", "Get a thread", {200: answer("The thread.", "Thread")}
    ),
    "GET /v1/threads/{thread}/messages": Operation(
        "listMessages",
        "Threads",
        "Get a thread's conversation",
        {200: answer("The messages of its model runs, in order.", "Conversation")},
    ),
    "POST /v1/threads/{thread}/tokens": Operation(
        "createThreadToken",
        "Threads",
        "Issue a token that reads only this thread",
        {200: answer("The token, which lasts `expiresIn` seconds.", "Token")},
        body=requests.TokenRequest,
    ),
    "DELETE /v1/threads/{thread}": Operation(
        "deleteThread",
        "Threads",
        "Delete a thread",
        {204: empty("Its runs, events and files are gone. Its forks stay whole.")},
        errors=["run.unfinished"],
    ),
}

_SEQUENCE = query("after", NUMBER | {"default": 0}, "The last `sequence` that you have seen.")
_POSITION = query(
    "after",
    {"anyOf": [NUMBER, enum("latest")], "default": 0},
    "The last `position` that you have seen, or `latest` to skip all events so far.",
)
_TYPES = query("types", array(enum(*events.TYPES)) | {"minItems": 1}, "Only these types.")
_FILTERS = [_TYPES | {"explode": False}, _THREAD, WITH_CONTENT]
_LAST_SEEN = request_header("Last-Event-ID", NUMBER, "Takes the place of `after`.")
_FRAMES = answer(
    "Server-sent events. The schema is one frame's.", "EventFrame", "text/event-stream"
)

_EVENTS = {
    "GET /v1/runs/{run}/events": Operation(
        "listRunEvents",
        "Events",
        "List a run's events",
        {200: answer("In order.", array(ref("Event")))},
        [_SEQUENCE, query("limit", NUMBER | {"minimum": 1}, "All by default."), WITH_CONTENT],
    ),
    "GET /v1/runs/{run}/events/stream": Operation(
        "followRunEvents",
        "Events",
        "Follow a run's events to its end",
        {200: _FRAMES, 204: empty("The run has ended, and no event is left.")},
        [_SEQUENCE, _LAST_SEEN, WITH_CONTENT],
    ),
    "GET /v1/events": Operation(
        "listEvents",
        "Events",
        "Page through the events of all runs",
        {200: answer("In order. Only an empty page is the end.", "EventPage")},
        [_POSITION, limit(1000), *_FILTERS],
        errors=["events.cursor_ahead", "thread.not_found"],
    ),
    "GET /v1/events/stream": Operation(
        "followEvents",
        "Events",
        "Follow the events of all runs, without end",
        {200: _FRAMES},
        [_POSITION, _LAST_SEEN, *_FILTERS],
        errors=["events.cursor_ahead", "thread.not_found"],
        description="With `after=latest`, the first frame has an `id` and no `data`.",
    ),
}

_SERVER = {
    "POST /v1/prune": Operation(
        "prune",
        "Server",
        "Delete idle threads, and idle runs without one",
        {200: answer("The IDs of what was deleted, or with `dryRun` would be.", "Pruned")},
        body=requests.PruneRequest,
        description="Idle means that there has been no event for `olderThan` seconds.",
    ),
    "GET /v1/access": Operation(
        "getAccess",
        "Server",
        "Ask what your token allows",
        {200: answer("A server without a token allows everything.", "Access")},
    ),
    "GET /v1/file-tools": Operation(
        "listFileTools",
        "Server",
        "List the file tools that the project offers",
        {200: answer("Each as a model sees it.", "FileTools")},
    ),
    "GET /health": Operation(
        "getHealth",
        "Server",
        "Ask whether a run can be accepted",
        {
            200: answer("A submission would be stored.", "Healthy"),
            503: answer("A part is down.", "Unhealthy") | {"headers": errors.HEADERS[503]},
        },
    ),
    "GET /metrics": Operation(
        "getMetrics",
        "Server",
        "Get metrics for Prometheus",
        {200: answer("In Prometheus's text format.", TEXT, "text/plain")},
    ),
    "GET /openapi.json": Operation(
        "getOpenApi", "Server", "Get this document", {200: answer("OpenAPI 3.1.", OBJECT)}
    ),
}

_CACHED = request_header("If-None-Match", TEXT, "The `ETag` of a copy that you have.")
_UNCHANGED = empty("Your copy is current.")

_VIEWER = {
    "GET /": Operation(
        "getViewer",
        "Viewer",
        "Get the viewer's page",
        {200: answer("The page.", TEXT, "text/html"), 304: _UNCHANGED},
        [_CACHED],
    ),
    "GET /viewer/{asset}": Operation(
        "getViewerAsset",
        "Viewer",
        "Get a script, style sheet or image of the viewer",
        {200: empty("The file.") | {"content": {"text/*": {}, "image/*": {}}}, 304: _UNCHANGED},
        [_CACHED],
    ),
}

OPERATIONS = _RUNS | _THREADS | workspaces.OPERATIONS | _EVENTS | _SERVER | _VIEWER

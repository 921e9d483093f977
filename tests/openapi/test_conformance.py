"""A live server answers as its document says. `OPENAPI_EXAMPLES=300` makes a longer run."""

import copy
import itertools
import json
import os

import pytest
import requests
import schemathesis
from httpx_sse import connect_sse
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from schemathesis import GenerationMode, checks
from schemathesis.core.failures import FailureGroup

from stepwell_api.app import ENDPOINTS
from stepwell_store.read.events import TYPES
from tests.support import parked
from tests.support.api import body
from tests.support.probe import Probe
from tests.support.providers import Reply
from tests.support.steps import MIB, call, tolerated, write, write_all
from tests.support.waiting import PATIENCE

EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", "8"))
LABELS = [f"{each.method} {each.path.replace(':path', '')}" for each in ENDPOINTS]
SCHEDULE = {"at": "2999-01-01T00:00:00Z", "run": {"script": [call("echo")]}}
CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


def closed(value):
    """The document allows fields that a release may add. Here, one that it lacks is a failure."""
    if isinstance(value, list):
        return [closed(item) for item in value]
    if not isinstance(value, dict):
        return value
    is_record = value.get("type") == "object" and "properties" in value
    extra = {"additionalProperties": False} if is_record else {}
    return {key: closed(item) for key, item in value.items()} | extra


def load(document):
    return schemathesis.openapi.from_dict(closed(document))


@pytest.fixture(scope="module")
def schema(document):
    return load(document)


@pytest.fixture(scope="module")
def send(described):
    """Sends a case. An endless stream is dropped once its headers have come."""
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = described.api.http.headers["Authorization"]

        def send(case, token=True):
            options = case.as_transport_kwargs(base_url=described.url)
            options["headers"]["Authorization"] = session.headers["Authorization"] if token else ""
            response = session.request(
                **options, stream=True, timeout=PATIENCE, allow_redirects=False
            )
            if case.path == "/v1/events/stream" and response.ok:
                response.close()
                response._content = b""
            return response

        yield send


@pytest.fixture(scope="module")
def seed(described, client, provider, tmp_path_factory):
    """Causes every type of event. It starts again if what it made has been deleted."""
    api, made = described.api, {}
    probe = Probe(tmp_path_factory.mktemp("seed") / "probe")

    def seed(afresh=False):
        routes = (
            f"/v1/{key if key in ('thread', 'approval', 'schedule') else 'run'}s/{made[key]}"
            for key in made
        )
        if made and not afresh and all(api.get(route).is_success for route in routes):
            return made
        thread = api.thread(metadata={"team": "web"}, tenant="acme")
        large = body(api.post("/v1/uploads", content=bytes(MIB + 1)), 201)
        run = api.run(
            *(write("d/a.txt", "one\n"), write("d/a.txt", "two\n"), write("b.png", b"\x89PNG")),
            *(write("gone.txt", "x"), {"type": "artifact.delete", "paths": ["gone.txt"]}),
            tolerated(call("absent")),
            write("long.txt", "More than the model takes. " * 1500),
            write_all([{"path": "large.bin", "uploadId": large["uploadId"], "executable": True}]),
            probe.call("come_back", after=0, times=1),
            threadId=thread,
            metadata={"team": "web"},
        )
        calls = [("list_files", {}), ("absent", {}), ("echo", "{broken")]
        calls.append(("read_file", {"path": "long.txt"}))
        provider.will(Reply("Looking.", calls), Reply("Done."))
        provider.context_tokens = 8000
        asked = {"message": "Go.", "threadId": thread, "attachments": ["b.png"]}
        api.completed(body(api.post("/v1/runs", asked), 202))
        provider.will()
        provider.context_tokens = None
        failed = api.failure(call("explode"))
        api.wait(body(api.resume(failed)))
        cancelled = body(api.cancel(api.submit(probe.call("come_back", after=3600))))
        api.thread(forkFrom=run["runId"])
        assert api.http.delete(f"/v1/threads/{api.thread()}").is_success
        done = parked.family(client)
        client.approvals.approve(done.approval)
        client.runs.signal(done.run, "go", {"raw": b"\xff"})
        api.completed({"runId": done.run})
        held = parked.family(client)
        made.update(approval=held.approval, waiting=held.run)
        made.update(thread=thread, run=run["runId"], failed=failed["runId"])
        body(api.http.put("/v1/schedules/later", json=SCHEDULE))
        made.update(cancelled=cancelled["runId"], schedule="later")
        return made

    return seed


def real_values(label, made):
    """For each place, values that get past the look-ups, where generated ones would not."""
    special = {"resume": made["failed"], "{run}": made["cancelled"], "signals": made["waiting"]}
    run = special.get(label.rpartition("/")[2])
    path = {"thread": made["thread"], "run": run or made["run"], "path": "d%2Fa.txt"}
    path |= {"asset": "index.html", "approval": made["approval"], "tenant": "nobody"}
    path |= {"schedule": made["schedule"]}
    query = {"path": "d/a.txt", "version": 1, "fromVersion": 1, "toVersion": 2, "pattern": "w"}
    query |= {"since": made["run"], "threadId": made["thread"], "cursor": "1", "after": 1}
    query |= {"runId": made["run"], "parentId": made["waiting"], "url": "/v1/runs"}
    sent = {"threadId": made["thread"], "forkFrom": made["run"]}
    return {"path_parameters": path, "query": query, "body": sent}


def plain_case(operation, real):
    """The least request that succeeds."""
    script = {"script": [write("a.txt", "a")]}
    bodies = {"/v1/runs": script, "/v1/runs/batch": {"runs": [script]}}
    bodies |= dict.fromkeys(["/v1/uploads", "/v1/threads/{thread}/workspace/files/{path}"], b"a")
    bodies["/v1/schedules/{schedule}"] = SCHEDULE
    bodies["/v1/prune"] = {"olderThan": 0, "dryRun": True}
    bodies["/v1/runs/{run}/signals"] = {"name": "other"}
    bodies["/v1/approvals/{approval}"] = {"decision": "approve"}
    return operation.Case(
        path_parameters={
            p.name: real["path_parameters"][p.name] for p in operation.path_parameters
        },
        query={p.name: real["query"][p.name] for p in operation.query if p.is_required},
        **({"body": bodies.get(operation.path, {})} if len(operation.body) else {}),
    )


@pytest.mark.parametrize("label", LABELS)
def test_generated_requests_get_described_answers(label, schema, seed, send):
    operation, real = schema.find_operation_by_label(label), real_values(label, seed())

    def check(case, **options):
        response = send(case, **options)
        case.validate_response(response, checks=CHECKS)
        return response.status_code

    @settings(
        max_examples=EXAMPLES,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]))
    def explore(case):
        check(case)
        for place, values in real.items():  # First the real owner alone, then real parameters.
            given = getattr(case, place)
            if isinstance(given, dict) and (names := given.keys() & values.keys()):
                given.update({name: values[name] for name in names})
                check(case)

    needs_token = operation.definition.raw["security"]
    assert check(plain_case(operation, real), token=False) == (401 if needs_token else 200)
    assert check(plain_case(operation, real)) < 300
    explore()


@pytest.mark.parametrize(
    ("suffix", "query", "headers", "status"),
    [
        ("", {"content": "false"}, {}, 200),
        ("/files", {"limit": 1}, {}, 200),
        ("/versions", {"limit": 1}, {}, 200),
        ("/search", {"pattern": ".", "limit": 1}, {}, 200),
        ("/changes", {"format": "patch"}, {}, 200),
        ("/exports", {"path": "b.png"}, {"Range": "bytes=1-"}, 206),
        ("/exports", {"path": "b.png"}, {"If-None-Match": "*"}, 304),
        ("/exports", {"path": "b.png"}, {"Range": "bytes=9-"}, 416),
        ("/diffs", {"path": "b.png", "fromVersion": 0, "toVersion": 1}, {}, 415),
    ],
)
def test_answers_that_chance_seldom_reaches(suffix, query, headers, status, schema, seed, send):
    case = schema[f"/v1/threads/{{thread}}/workspace{suffix}"]["GET"].Case(
        path_parameters={"thread": seed()["thread"]}, query=query, headers=headers
    )
    response = send(case)
    assert response.status_code == status
    case.validate_response(response, checks=CHECKS)


def validator(document, name):
    return Draft202012Validator(closed(document) | {"$ref": f"#/components/schemas/{name}"})


@pytest.mark.parametrize(
    ("sent", "is_valid"),
    [
        ({"script": [call("echo")], "message": None}, True),
        ({"script": [write("a.bin", b"\xff")], "priority": "low"}, True),
        ({"workflow": "listen", "arguments": {"name": "a"}}, True),
        ({"target": "echo"}, True),
        ({"workflow": "listen", "target": "echo"}, False),
        ({"workflow": "listen", "arguments": []}, False),
        ({}, False),
        ({"script": [call("echo")], "message": "Both."}, False),
        ({"script": [{"type": "artifact.restore"}]}, False),
        ({"script": [{"type": "artifact.restore", "runId": "a", "beforeRunId": "b"}]}, False),
        ({"script": [write("a.txt", 1)]}, False),
        ({"script": [write_all([{"path": "a", "content": "", "uploadId": None}])]}, True),
        ({"script": [write_all([{"path": "a", "content": "", "uploadId": "b"}])]}, False),
        ({"script": [write_all([{"path": "a", "content": None}])]}, False),
        ({"script": [call("echo")], "thread_id": "a"}, False),
    ],
)
def test_the_document_and_the_server_agree_on_a_request(sent, is_valid, described, document):
    assert validator(document, "RunRequest").is_valid(sent) == is_valid
    assert described.api.post("/v1/runs", sent).status_code == (202 if is_valid else 400)


def test_runs_in_every_wait_and_their_approvals_fit_their_schemas(described, client, document):
    parked.one_of_each(client)
    parked.waits(client, client.runs.create(workflow="question").id, "approval")
    runs = body(described.api.get("/v1/runs", limit=8))
    assert len({run["waitingFor"]["type"] for run in runs["runs"]}) == 7
    validator(document, "RunPage").validate(runs)
    validator(document, "ApprovalPage").validate(body(described.api.get("/v1/approvals")))


def test_a_file_without_its_content_fits_its_schema(described, document, seed):
    file = body(described.api.workspace(seed()["thread"]).get("/files/large.bin"))
    assert file["contentOmitted"]
    validator(document, "File").validate(file)


def test_latest_is_a_cursor_of_the_feed(schema, send):
    case = schema["/v1/events"]["GET"].Case(query={"after": "latest"})
    response = send(case)
    assert response.status_code == 200
    case.validate_response(response, checks=CHECKS)


@pytest.mark.parametrize("content", ["true", "false"])
def test_events_of_every_type_fit_their_schemas(content, described, document, seed):
    api = described.api
    [(start,)] = described.query("SELECT position FROM store")
    seed(afresh=True)

    page = body(api.get("/v1/events", after=start, content=content))
    validator(document, "EventPage").validate(page)
    assert {event["type"] for event in page["events"]} == set(TYPES)
    params = {"after": start, "content": content}
    with connect_sse(api.http, "GET", "/v1/events/stream", params=params) as source:
        frames = list(itertools.islice(source.iter_sse(), len(page["events"])))
    assert [json.loads(frame.data) for frame in frames] == page["events"]
    of_frame = validator(document, "EventFrame")
    for frame in frames:
        of_frame.validate({"id": frame.id, "event": frame.event, "data": frame.data})


@pytest.mark.parametrize(
    ("path", "name", "field", "wrong_schema"),
    [
        ("", "Run", "priority", None),
        ("", "Run", "status", {"type": "integer"}),
        ("/events", "ToolCallEvent", "payload", {"type": "object", "required": ["more"]}),
        ("/events/stream", "RunQueuedEvent", "position", None),
    ],
)
def test_a_document_that_differs_fails(path, name, field, wrong_schema, document, seed, send):
    wrong = copy.deepcopy(document)
    spoilt = wrong["components"]["schemas"][name]
    spoilt["properties"][field] = wrong_schema
    if wrong_schema is None:
        del spoilt["properties"][field]
        spoilt["required"].remove(field)
    case = load(wrong)[f"/v1/runs/{{run}}{path}"]["GET"].Case(
        path_parameters={"run": seed()["run"]}
    )
    with pytest.raises(FailureGroup) as failure:
        case.validate_response(send(case), checks=CHECKS)
    assert "violates" in str(failure.value.exceptions[0]).lower()


def test_an_error_code_that_the_route_does_not_list_fails(document, send):
    wrong = json.loads(json.dumps(document).replace('"run.not_found"', '"run.mislaid"'))
    case = load(wrong)["/v1/runs/{run}"]["GET"].Case(path_parameters={"run": "none"})
    with pytest.raises(FailureGroup):
        case.validate_response(send(case), checks=CHECKS)

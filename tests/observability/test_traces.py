"""A real SDK in every process, set up as docs/observability.md says, and an OTLP collector."""

import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.providers import KEYS, Provider, Reply

GUIDE = Path(__file__).parents[2] / "docs" / "observability.md"
TRACE, UNSAMPLED, SUBMITTER = "ab" * 16, "cd" * 16, "12" * 8


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def decoded(data):
    for process in ExportTraceServiceRequest.FromString(data).resource_spans:
        for span in (each for scope in process.scope_spans for each in scope.spans):
            pairs = [*process.resource.attributes, *span.attributes]
            yield SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                fields={p.key: getattr(p.value, p.value.WhichOneof("value")) for p in pairs},
            )


def submit_all(api):
    def submit(request, traceparent=None):
        headers = {"traceparent": traceparent} if traceparent else {}
        return body(api.post("/v1/runs", request, headers=headers), 202)

    once = {"script": [{"type": "tool.call", "toolName": "once"}]}
    runs = {
        "joined": submit({"workflow": "family"}, f"00-{TRACE}-{SUBMITTER}-01"),
        "unsampled": submit({"workflow": "family"}, f"00-{UNSAMPLED}-{SUBMITTER}-00"),
        "alone": submit({"workflow": "family"}),
        "message": submit({"message": "secret"}),
        "cancelled": submit({"workflow": "idle"}),
        "timed out": submit({"workflow": "idle", "timeoutSeconds": 0.1}),
        "resumed": submit(once),
    }
    api.cancel(runs["cancelled"])
    api.wait(runs["resumed"])
    api.resume(runs["resumed"])
    api.completed(runs["joined"])
    return {name: api.wait(run)["runId"] for name, run in runs.items()}


@pytest.fixture(scope="module")
def sent(tmp_path_factory, redis_server):
    """What has arrived once all has stopped. Nothing is sent by the clock, only at the end."""
    folder = tmp_path_factory.mktemp("traces")
    (folder / "otel").mkdir()
    set_up = re.search(r"```python\n(# otel/sitecustomize.*?)```", GUIDE.read_text(), re.S)
    (folder / "otel" / "sitecustomize.py").write_text(set_up[1])
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector, Provider() as provider:
        collector.bodies = []
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        provider.will(Reply("secret", usage=(7, 2)))
        env = KEYS | {
            "PYTHONPATH": os.pathsep.join([str(folder / "otel"), os.environ.get("PYTHONPATH", "")]),
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "no_proxy": "*",
        }
        files = {"tools.py": Path(__file__).with_name("traced_tools.py").read_text()}
        options = {"files": files, "settings": provider.settings("openai"), "env": env}
        options |= {"cold": True, "worker_flags": ["--queues", "default"]}
        with Deployment(folder, redis_server.url, **options) as deployment:
            flags = "--queues", "far", "--pool", "supervised", "--concurrency", "1"
            deployment.launch("worker-2", *flags, env={"OTEL_SERVICE_NAME": "far"})
            runs = submit_all(deployment.start().api)
            for role in "worker", "worker-2", "writer":
                deployment.stop(role)
        collector.shutdown()
    spans = [span for data in collector.bodies for span in decoded(data)]

    def trace_of(name):
        (trace,) = {s.trace for s in spans if s.fields.get("stepwell.run.id") == runs[name]}
        return [span for span in spans if span.trace == trace]

    return SimpleNamespace(spans=spans, data=b"".join(collector.bodies), trace_of=trace_of)


def tree(spans, parent):
    return sorted((span.name, tree(spans, span.id)) for span in spans if span.parent == parent)


@pytest.mark.parametrize(("name", "parent"), [("joined", SUBMITTER), ("alone", "")])
def test_a_workflow_with_children_on_two_workers_is_one_trace(sent, name, parent):
    spans, own = sent.trace_of(name), [("own", [])]
    below = [
        ("invoke_workflow", [("execute_tool far", own)]),
        ("invoke_workflow", [("execute_tool near", own)] * 2),
        *[("step", [])] * 2,
        ("step", [("chat test", [])]),
    ]
    assert tree(spans, parent) == [("invoke_workflow family", below)]
    assert len({span.id for span in spans}) == len(spans) == 13
    assert (spans[0].trace == TRACE) == (name == "joined")
    far = {span.name for span in spans if span.fields["service.name"] == "far"}
    assert far == {"execute_tool far", "own"}


def test_a_submitter_that_does_not_sample_gets_no_spans(sent):
    assert sum(span.name == "invoke_workflow family" for span in sent.spans) == 2
    assert UNSAMPLED not in {span.trace for span in sent.spans}


def test_a_model_request_has_its_model_and_its_usage(sent):
    spans = sent.trace_of("message")
    (chat,) = [span for span in spans if span.name.startswith("chat ")]
    assert tree(spans, "") == [("invoke_agent", [("step", [(chat.name, [])])])]
    assert chat.name == f"chat {chat.fields['gen_ai.request.model']}"
    wanted = "provider.name", "usage.input_tokens", "usage.output_tokens"
    assert [chat.fields[f"gen_ai.{key}"] for key in wanted] == ["openai", 7, 2]


def test_runs_that_no_worker_ends_have_spans(sent):
    (cancelled,), (late,) = sent.trace_of("cancelled"), sent.trace_of("timed out")
    assert cancelled.fields["stepwell.run.status"] == "cancelled"
    assert late.fields["error.type"] == "run.timed_out"


def test_a_resume_has_a_span_below_that_of_its_run(sent):
    below = [*[("execute_tool once", [])] * 2, ("invoke_workflow", [])]
    assert tree(sent.trace_of("resumed"), "") == [("invoke_workflow", below)]


def test_spans_hold_no_content(sent):
    assert b"tool.failed" in sent.data
    assert b"secret" not in sent.data

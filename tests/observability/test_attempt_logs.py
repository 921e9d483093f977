"""Each attempt's records and traceback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.api import body
from tests.support.deployment import Deployment
from tests.support.waiting import wait_for

TOOLS = Path(__file__).with_name("logging_tools.py")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("logs"), files={"tools.py": TOOLS.read_text()}) as made:
        yield made.start()


def call(name, /, **arguments):
    return {"script": [{"type": "tool.call", "toolName": name, "arguments": arguments}]}


def start(server, request):
    return body(server.api.post("/v1/runs", request), 202)


def logs_of(server, run, **params):
    server.api.wait(run)
    return body(server.api.get(f"/v1/runs/{run['runId']}/logs", **params))["logs"]


def messages(log):
    return [record["message"] for record in log["records"]]


def test_each_attempt_has_its_records_and_a_failed_one_its_whole_traceback(server):
    run = start(server, call("flaky", name="a"))
    first, second = logs_of(server, run)
    assert (first["stepId"], first["attempt"], second["attempt"]) == (f"{run['runId']}:1", 1, 2)
    assert [messages(first), messages(second)] == [[f"a, attempt {n} \\ud800"] for n in (1, 2)]
    assert (first["records"][0]["level"], first["records"][0]["logger"]) == ("INFO", "shop")
    for part in 'return {}["missing"]', "direct cause", "ValueError: one":
        assert part in first["traceback"]
    assert "stepwell_worker" not in first["traceback"]
    assert (second["traceback"], second["truncated"]) == (None, False)
    assert "a, attempt" not in json.dumps(server.api.events(run))


def test_steps_that_share_a_loop_keep_their_own_records(server):
    runs = {name: start(server, call("chatty", name=name, lines=50)) for name in "abc"}
    for name, run in runs.items():
        (log,) = logs_of(server, run)
        assert messages(log) == [*(f"{name} {n}" for n in range(50)), f"{name} from a thread"]


def test_a_long_log_keeps_its_last_records_and_the_ends_of_its_traceback(server):
    (many,) = logs_of(server, start(server, call("chatty", name="x", lines=1000)))
    (large,) = logs_of(server, start(server, call("loud")))
    assert messages(many)[-2:] == ["x 999", "x from a thread"]
    assert messages(large)[-1] == "last"
    assert "in loud" in large["traceback"]
    assert large["traceback"].endswith("é the end\n")
    for log in many, large:
        size = len(json.dumps(log, ensure_ascii=False, separators=(",", ":")).encode())
        assert log["truncated"]
        assert 48_000 < size <= 64 * 1024


@pytest.mark.parametrize("name", ["stuck", "stuck_async"])
def test_a_timeout_says_where_the_tool_was(server, name):
    (log,) = logs_of(server, start(server, call(name)))
    assert log["traceback"].splitlines()[1].endswith(f"in {name}")


def test_a_step_that_logs_nothing_has_no_log(server):
    assert logs_of(server, start(server, call("quiet"))) == []


def test_a_workflow_has_its_steps_logs_and_its_bodys_traceback_until_it_is_deleted(server):
    run = start(server, {"workflow": "broken", "arguments": {"steps": 63}})
    *steps, last = logs_of(server, run)
    assert [messages(each) for each in steps] == [[f"step {n}"] for n in range(63)]
    assert last["stepId"] == server.api.wait(run)["error"]["stepId"]
    assert "return [][steps]" in last["traceback"]
    assert logs_of(server, run, stepId=steps[6]["stepId"]) == [steps[6]]
    route = f"/v1/runs/{run['runId']}"
    assert server.api.get(f"{route}/logs", stepId="other:1").status_code == 400
    assert server.api.http.delete(route).status_code == 204
    assert server.api.get(f"{route}/logs").status_code == 404
    wait_for(lambda: not server.query("SELECT 1 FROM logs WHERE step > 1"), "the logs to go")


def test_an_error_in_a_handler_joins_that_of_its_step(server):
    (log,) = logs_of(server, start(server, {"workflow": "mishandles"}))
    assert "1 / 0" in log["traceback"]
    assert "KeyError: 'handler'" in log["traceback"]


def test_a_threads_token_cannot_read_logs(deploy):
    env = {"STEPWELL_TOKEN": "t" * 40}
    api = deploy(files={"tools.py": TOOLS.read_text()}, env=env).start().api
    api.http.headers["Authorization"] = f"Bearer {env['STEPWELL_TOKEN']}"
    thread = body(api.post("/v1/threads", {}), 201)["id"]
    route = f"/v1/runs/{api.submit(*call('quiet')['script'], threadId=thread)['runId']}"
    assert api.get(f"{route}/logs").status_code == 200
    token = api.post(f"/v1/threads/{thread}/tokens", {}).json()["token"]
    api.http.headers["Authorization"] = f"Bearer {token}"
    assert (api.get(route).status_code, api.get(f"{route}/logs").status_code) == (200, 403)


_HOST = """
import logging, sys
from stepwell_worker.steps import log_capture
log_capture.install()
log_capture.current.set(capture := log_capture.Capture())
logging.getLogger("muted").setLevel("ERROR")
logging.getLogger("muted.part").warning("muted")
logging.getLogger("shop").info("kept")
logging.getLogger("shop").warning("last resort")
logging.basicConfig(format="host %(message)s")
logging.info("kept too")
logging.warning("printed")
print([each["message"] for each in capture.close()["records"]])
"""


def test_a_host_program_prints_what_it_would_have():
    done = subprocess.run([sys.executable, "-c", _HOST], capture_output=True, text=True, check=True)
    assert done.stderr == "last resort\nhost printed\n"
    assert done.stdout == "['kept', 'last resort', 'kept too', 'printed']\n"

"""Ten thousand damaged requests: no server error, no hang, and no run that never ends."""

import http.client
import json
import random
from collections import Counter
from contextlib import closing

from stepwell import Client
from stepwell_api.app import ENDPOINTS
from tests.support import parked
from tests.support.api import body
from tests.support.bad_requests import generate
from tests.support.steps import call, write
from tests.support.waiting import PATIENCE, wait_for

REFUSALS = 10_000


def send(connection, request):
    """The status, once the whole response has arrived and a refusal's shape has been checked."""
    connection.request(request.method, request.target, request.body, request.headers)
    response = connection.getresponse()
    if response.getheader("content-type", "").startswith("text/event-stream"):
        connection.close()
        return response.status
    content = response.read()
    assert response.status < 500, (request, content)
    if response.status >= 400 and request.method != "HEAD":
        error = json.loads(content)["error"]
        assert "." in error["code"], request
        assert 0 < len(error["message"]) < 4000, request
        assert "see its log" not in error["message"], request
    return response.status


def test_ten_thousand_bad_requests_are_refused_cleanly(capped, api, thread):
    run = api.run(write("d/a.txt", "one\n"), write("d/a.txt", "two\n"), threadId=thread)
    token = body(api.post(f"/v1/threads/{thread}/tokens", {}))["token"]
    with Client(capped.url) as client:
        held = parked.family(client)
    refused, routes = 0, Counter()
    with closing(http.client.HTTPConnection("127.0.0.1", capped.port, PATIENCE)) as connection:
        # Some damage is harmless, and such a request does not count.
        for request in generate(random.Random(1), 4 * REFUSALS, thread, run["runId"], token, held):
            if send(connection, request) >= 400:
                refused += 1
                routes[request.route] += 1
            if refused == REFUSALS:
                break

    assert refused == REFUSALS
    assert len(routes) == len(ENDPOINTS)
    body(api.cancel({"runId": held.run}))
    unfinished = "SELECT name FROM runs WHERE ended_at IS NULL"
    wait_for(lambda: not capped.query(unfinished), "the accepted runs to end")
    assert api.output(call("echo", value=1)) == 1
    assert "Traceback" not in capped.log("serve")

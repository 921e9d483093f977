"""Schedules over HTTP, and across `kill -9`."""

import uuid

import pytest

from tests.support.api import body, pick, refusal
from tests.support.steps import call, write
from tests.support.waiting import wait_for

RUN = {"script": [call("echo", value=1)]}
YEARLY = {"cron": "0 0 1 1 *", "run": RUN}
UPLOAD = {"type": "artifact.write", "files": [{"path": "a", "uploadId": "u"}]}


def put(api, name, definition):
    return api.http.put(f"/v1/schedules/{name}", json=definition)


def test_schedules_are_put_listed_and_deleted(api):
    tenant = uuid.uuid4().hex
    run = RUN | {"threadId": body(api.post("/v1/threads", {"tenant": tenant}), 201)["id"]}
    first = body(
        put(api, f"{tenant}-1", {"cron": " 0  9 * * mon", "timezone": "asia/tokyo ", "run": run})
    )
    assert pick(first, "cron", "timezone", "tenant") == ("0 9 * * mon", "Asia/Tokyo", tenant)
    assert pick(first, "run", "overlap", "paused", "lastAt") == (run, "skip", False, None)
    assert first["nextAt"].endswith("T00:00:00.000000Z")
    once = {"at": "2090-07-01 09:00", "timezone": "Europe/Paris", "run": RUN | {"tenant": tenant}}
    second = body(put(api, f"{tenant}-2", once))
    assert second["at"] == second["nextAt"] == "2090-07-01T07:00:00.000000Z"

    page = body(api.get("/v1/schedules", tenant=tenant, limit=1))
    rest = body(api.get("/v1/schedules", tenant=tenant, cursor=page["nextCursor"]))
    assert (page["schedules"], rest) == ([second], {"schedules": [first], "nextCursor": None})
    assert refusal(api.get("/v1/schedules", status="failed")) == (400, "request.invalid")
    for each in first, second:
        route = f"/v1/schedules/{each['id']}"
        assert body(api.get(route)) == each
        assert api.http.delete(route).status_code == 204
        assert refusal(api.get(route)) == (404, "schedule.not_found")
        assert refusal(api.http.delete(route)) == (404, "schedule.not_found")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cron": "61 * * * *"}, "'cron' is wrong: '61 * * * *' is not a cron line (bad minute)"),
        ({"cron": "* * *"}, "wrong number of fields"),
        ({"cron": "@every 5s"}, "'@every' is not supported. Give an interval as a step"),
        ({"cron": "@reboot"}, "no alias '@reboot'. Give one of @hourly, @daily"),
        ({"cron": "@Daily 09:00"}, "nothing may follow '@Daily'"),
        ({"cron": "0 0 */30 2 1#2"}, "matches no day"),
        ({"cron": None}, "either `cron` or `at`"),
        ({"at": "2090-01-01"}, "either `cron` or `at`"),
        ({"cron": None, "at": "tomorrow"}, "'at' is wrong"),
        ({"timezone": "Europe"}, "no time zone 'Europe'"),
        ({"run": {}}, "'run' is wrong"),
        ({"run": RUN | {"threadId": "absent"}}, "`run` would be refused (thread.not_found)"),
        ({"run": RUN | {"idempotencyKey": "k"}}, "idempotencyKey"),
        ({"run": {"script": [UPLOAD]}}, "uploadId"),
        ({"run": {"script": [write("../a", "")]}}, "artifact.invalid_path"),
        ({"run": {"script": [{"type": "artifact.restore", "runId": "x"}]}}, "run.not_found"),
        ({"run": {"message": "Hello"}}, "model.not_configured"),
    ],
)
def test_a_bad_schedule_is_a_400_that_says_why(api, change, words):
    response = put(api, "bad", YEARLY | change)
    assert refusal(response)[0] == 400
    assert words in response.json()["error"]["message"]
    assert api.get("/v1/schedules/bad").status_code == 404


def test_no_time_fires_twice_across_kill_9(deploy):
    deployment = deploy().start()
    api = deployment.api
    body(put(api, "once", {"at": "2020-01-01T00:00:00Z", "run": RUN}))
    run = RUN | {"threadId": body(api.post("/v1/threads", {}), 201)["id"]}
    body(put(api, "tick", {"cron": "* * * * * *", "run": run, "overlap": "queue"}))

    def fired(name):
        return [r for r in body(api.get("/v1/runs"))["runs"] if r["scheduleId"] == name]

    wait_for(lambda: fired("tick"), "a first run")
    deployment.restart("serve")
    count = len(fired("tick"))
    wait_for(lambda: len(fired("tick")) > count, "a run after the restart")
    seconds = [each["createdAt"][:19] for each in fired("tick")]
    assert len(set(seconds)) == len(seconds)
    (once,) = fired("once")
    assert api.wait(once)["status"] == "completed"
    assert pick(body(api.get("/v1/schedules/once")), "nextAt", "lastRunId") == (None, once["runId"])

"""Threads: one workspace, one run at a time."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from tests.support.api import body, pick, refusal
from tests.support.steps import call, write


def test_a_thread_is_created_and_read_back(api):
    created = body(api.post("/v1/threads", {"metadata": {"owner": "é"}}), 201)
    assert created.keys() >= {"id", "createdAt", "metadata"}
    assert created["metadata"] == {"owner": "é"}
    assert body(api.get(f"/v1/threads/{created['id']}")) == created


def test_a_thread_needs_no_request_body(api):
    assert body(api.post("/v1/threads"), 201)["id"]


def test_the_caller_may_choose_an_id_once(api):
    chosen = f"Report_{uuid.uuid4()}"
    assert api.thread(id=chosen, metadata={"n": 1}) == chosen
    assert refusal(api.post("/v1/threads", {"id": chosen})) == (409, "thread.exists")
    assert body(api.get(f"/v1/threads/{chosen}"))["metadata"] == {"n": 1}


def test_an_id_that_no_route_could_reach_is_refused(api):
    for chosen in ("", "a/b", "..", "a\0b", 7):
        assert refusal(api.post("/v1/threads", {"id": chosen})) == (400, "request.invalid"), chosen


def test_a_thread_named_after_a_run_does_not_get_its_files(api):
    run = api.run(write("private.txt", "x"))
    response = api.post("/v1/threads", {"id": run["runId"]})
    if response.status_code == 201:
        assert api.workspace(run["runId"]).history() == []
    else:
        assert refusal(response) == (409, "thread.exists")


def test_an_unknown_thread_is_not_found(api):
    for response in (
        api.get("/v1/threads/absent"),
        api.get("/v1/threads/absent/workspace"),
        api.post("/v1/runs", {"threadId": "absent", "script": [call("echo")]}),
    ):
        assert refusal(response) == (404, "thread.not_found")


def test_threads_are_listed_newest_first_in_pages(api):
    made = [api.thread() for _ in range(4)]
    pages = api.pages("/v1/threads", "threads", limit=2)
    assert [entry["id"] for entry in next(pages) + next(pages)] == made[::-1]


def test_only_the_runs_of_one_thread_share_files(api, thread):
    read = call("get", path="a.txt")
    api.run(write("a.txt", "loose"))
    api.run(write("a.txt", "shared"), threadId=thread)
    assert pick(api.output(read, threadId=thread), "content", "version") == ("shared", 1)
    assert api.output(read, threadId=api.thread()) is None
    assert api.output(read) is None


def test_a_thread_runs_in_the_order_submitted_whatever_the_priority(api, thread, probe):
    api.submit(probe.step("first", hold=True), threadId=thread)
    low = api.submit(probe.step("low"), threadId=thread, priority="low")
    high = api.submit(probe.step("high"), threadId=thread, priority="high")
    probe.wait_for("first")

    api.run(probe.step("elsewhere"), priority="low")
    assert api.current(low)["status"] == api.current(high)["status"] == "queued"
    probe.release()
    api.completed(high)
    assert probe.labels() == ["first", "elsewhere", "low", "high"]


def test_a_failed_run_does_not_hold_up_its_thread(api, thread):
    api.submit(call("explode"), threadId=thread)
    assert api.output(call("echo", value="next"), threadId=thread) == "next"


def test_racing_writers_each_get_a_version(api, thread):
    texts = [f"writer {number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        outputs = pool.map(lambda text: api.output(write("n.txt", text), threadId=thread), texts)
        versions = [output["files"][0]["version"] for output in outputs]
    assert sorted(versions) == list(range(1, 9))
    workspace = api.workspace(thread)
    assert [workspace.export("n.txt", version=version).decode() for version in versions] == texts


def test_threads_are_filtered_by_metadata(api):
    team = str(uuid.uuid4())
    one, two, three = (api.thread(metadata={"team": team, "n": n}) for n in (1, 2, "1"))
    api.thread(metadata={"team": "another", "n": 1})
    api.thread()

    def listed(**metadata):
        query = {f"metadata.{key}": value for key, value in metadata.items()}
        pages = api.pages("/v1/threads", "threads", limit=2, **query)
        return [entry["id"] for page in pages for entry in page]

    assert listed(team=team) == [three, two, one]
    assert listed(team=team, n=1) == [three, one]
    assert listed(team=team, absent="") == []
    too_many = {f"metadata.{n}": "x" for n in range(21)}
    assert refusal(api.get("/v1/threads", **too_many)) == (400, "request.invalid")

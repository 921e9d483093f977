"""Every way to read events gives the same ones, whatever restarts meanwhile."""

import redis

from tests.support.consumers import Follower, feed, redis_entries, redis_events
from tests.support.steps import call, tolerated, write
from tests.support.waiting import wait_for

AWKWARD = "a\u2028b\u2029c\x85d\r\ne\x0b\n\ndata: forged"


def script(probe, label):
    return [
        write("in.txt", AWKWARD),
        probe.step(f"{label}-a", seconds=0.05),
        tolerated(call("explode")),
        write("raw.bin", bytes(range(256))),
        probe.step(f"{label}-b", hold=True),
    ]


def test_all_surfaces_agree_across_restarts(deploy, broker, probe):
    deployment = deploy(broker, concurrency=8).start()
    api = deployment.api
    everything = [Follower(f"{api.url}/v1/events/stream", seed) for seed in (None, 1)]
    runs, followers = [], []

    def empty_redis():
        with redis.Redis.from_url(broker) as client:
            client.delete(*client.keys(f"{deployment.namespace}:*"))
        deployment.wait_until_healthy()

    def restart(role):
        return lambda: deployment.restart(role)

    faults = [restart("api"), restart("writer"), empty_redis] if broker else [restart("serve")]
    for number, fault in enumerate(faults):
        for index in range(2):
            runs.append(api.submit(*script(probe, f"{number}.{index}")))
            url = f"{api.url}/v1/runs/{runs[-1]['runId']}/events/stream"
            followers.append(Follower(url, seed=len(runs)))
        probe.wait_for(f"{number}.0-a")
        fault()
    probe.release()

    for run, follower in zip(runs, followers, strict=True):
        api.completed(run)
        wait_for(lambda f=follower: f.finished, "a run's stream to answer 204")
        assert follower.events == api.events(run)
        assert follower.ids == [str(n) for n in range(1, len(follower.ids) + 1)]
    whole = feed(api, limit=7)
    listed = [event for run in runs for event in api.events(run)]
    assert whole == sorted(listed, key=lambda event: event["position"])
    for follower in everything:
        wait_for(lambda f=follower: len(f.events) >= len(whole), "the store's stream to catch up")
        follower.stop()
        assert follower.events == whole
        assert follower.ids == [str(event["position"]) for event in whole]
    assert everything[1].connections > everything[0].connections
    if broker:
        wait_for(lambda: len(redis_entries(deployment)) >= len(whole), "the Redis Stream")
        assert redis_events(deployment) == whole
        positions = [event["position"] for event in whole]
        assert [(id, fields[b"previous"]) for id, fields in redis_entries(deployment)] == [
            (b"%d-0" % position, b"%d" % previous)
            for position, previous in zip(positions, [0, *positions], strict=False)
        ]


def test_the_redis_stream_keeps_to_its_budget_also_when_refilled(deploy, redis_server):
    deployment = deploy(redis_server.url, settings="[events]\nstream_bytes = 100_000\n").start()
    api, key = deployment.api, f"{deployment.namespace}:events"

    def check():
        whole = feed(api)
        wait_for(lambda: redis_events(deployment)[-1:] == whole[-1:], "the Redis Stream")
        entries = redis_entries(deployment)
        assert 70_000 < sum(len(fields[b"event"]) for _, fields in entries) < 110_000
        assert redis_events(deployment) == whole[-len(entries) :]
        assert int(entries[0][1][b"previous"]) == whole[-len(entries) - 1]["position"]

    api.run(*[write("a.txt", f"{n:05}" * 1000) for n in range(60)])
    check()
    deployment.restart("writer")
    api.run(write("b.txt", "b" * 5000))
    check()
    with redis.Redis.from_url(redis_server.url) as client:
        client.delete(key)
    check()

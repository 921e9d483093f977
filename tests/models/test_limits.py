"""A model's rate, and the pause that its provider asks for."""

import itertools
import time

import stepwell
from tests.support.providers import Fault, Reply
from tests.support.waiting import wait_for


def test_a_model_keeps_its_rate_and_a_retry_after_pauses_its_other_calls(tmp_path, server):
    (tmp_path / "stepwell.toml").write_text(server.settings("openai", 'rate = "3/s"'))
    times, numbers = [], itertools.count()

    def answer(_):
        times.append(time.monotonic())
        return Reply("Done.") if next(numbers) else Fault(429, headers={"Retry-After": "1"})

    def was_retried(run):
        return any(event.type == "step.retried" for event in client.runs.events(run.id))

    server.will()
    server.answer = answer
    with stepwell.local(tmp_path) as client:
        runs = [client.runs.create(message="Go.")]
        wait_for(lambda: was_retried(runs[0]), "the refusal")
        runs += [client.runs.create(message="Go.") for _ in range(4)]
        assert {client.runs.wait(run.id).status for run in runs} == {"completed"}
        assert not any(map(was_retried, runs[1:]))
    assert len(times) == 6
    assert times[1] - times[0] >= 1
    # The server's threads read the clock a little after a request is sent.
    assert min(times[n + 3] - times[n] for n in range(3)) >= 0.8

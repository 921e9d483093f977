"""What a durable agent's requests share with the built-in model's turns."""

import logging

from tests.agents.scripted import asking
from tests.agents.test_providers import agent_of
from tests.support.providers import KEY, Fault, Reply


def test_a_providers_pause_holds_up_other_runs_and_no_log_has_its_key(engine, provider, caplog):
    caplog.set_level(logging.DEBUG)
    provider.will(Fault(429, f"Slow down, {KEY}.", headers={"Retry-After": "120"}), Reply("Hi."))
    engine.start(ask := asking(agent_of(provider)))
    engine.waiting(engine.submit(ask), "retry")
    engine.waiting(engine.submit(ask), "limit")
    assert provider.count == 1
    assert engine.count("logs") == 0

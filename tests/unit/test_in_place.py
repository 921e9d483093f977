"""A task executed in place still is one to Celery's signals, and its errors reach the caller."""

import gc

import pytest
from celery import signals

from stepwell_worker.celery.app import App
from stepwell_worker.writer.in_place import InPlace


@pytest.fixture
def invert():
    @App("redis://unused.invalid", "test").task(name="invert", shared=False, lazy=False)
    def invert(number):
        return 1 / number

    return InPlace(invert)


def test_it_gives_the_result_or_raises_the_error(invert):
    with pytest.raises(ZeroDivisionError):
        invert.apply(0)
    assert invert.apply(4) == 0.25


def test_a_receiver_hears_each_call_though_an_earlier_one_has_died(invert):
    heard = []

    def hear(task_id, task, **_):
        heard.append((task_id, task.request.id))

    signals.task_prerun.connect(lambda **_: None)
    gc.collect()
    signals.task_prerun.connect(hear)
    invert.apply(1)
    invert.apply(2)
    signals.task_prerun.disconnect(hear)
    assert len(set(heard)) == 2
    assert all(given == current for given, current in heard)

import pytest

from stepwell_worker.bus.broker import MemoryBroker
from stepwell_worker.celery.app import App, CeleryQueues, celery_queue
from stepwell_worker.writer import dispatcher as dispatching
from tests.support.store import Store


@pytest.fixture
def parts(tmp_path, monkeypatch):
    monkeypatch.setattr(dispatching, "_RECOUNT_SECONDS", 0)
    app = App(MemoryBroker(), "test")
    with Store(tmp_path / "store.db") as store:
        dispatcher = dispatching.Dispatcher(store.db, CeleryQueues(app))
        yield store, dispatcher, app.memory._queues[celery_queue("default")]


def test_a_long_backlog_puts_only_a_window_on_the_broker(parts):
    store, dispatcher, tasks = parts
    for _ in range(dispatching.WINDOW + 10):
        store.submit()
    for _ in range(3):
        dispatcher.turn()
    assert len(tasks) == dispatching.WINDOW


def test_tasks_that_the_broker_lost_are_sent_again(parts):
    store, dispatcher, tasks = parts
    thread = store.thread()
    store.submit(thread), store.submit(thread), store.submit()
    dispatcher.turn()
    assert len(tasks) == 2
    tasks.clear()
    dispatcher.turn()
    assert len(tasks) == 2

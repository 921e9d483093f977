import pytest

from stepwell_store.admin.verify import find_damage
from stepwell_worker.plans.workflow import plan
from tests.support.providers import Provider
from tests.workflows.conftest import Engine


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """It keeps no suspended workflow, so each wait, retry and approval ends in a whole replay."""
    monkeypatch.setattr(plan, "KEPT", 0)
    engine = Engine(tmp_path)
    yield engine
    engine.stop()
    assert list(find_damage(engine.db)) == []


@pytest.fixture
def provider():
    with Provider() as server:
        yield server

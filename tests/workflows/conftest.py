"""A Stepwell in the test's own process, which can be restarted with other code."""

from contextlib import closing

import apsw
import pytest

import stepwell
from stepwell_store.admin.verify import find_damage
from stepwell_worker.plans.workflow import plan
from tests.support.waiting import PATIENCE, wait_for


class Engine:
    def __init__(self, project):
        self.project, self.db = project, project / "store.db"
        self.client = None

    def start(self, *tools, settings="", concurrency=4):
        self.stop()
        (self.project / "stepwell.toml").write_text(settings)
        self.client = stepwell.local(self.project, db=self.db, tools=tools, concurrency=concurrency)
        return self.client

    def stop(self):
        if self.client:
            self.client.close()

    def submit(self, workflow, thread_id=None, **arguments):
        return self.client.runs.create(workflow=workflow, arguments=arguments, thread_id=thread_id)

    def ended(self, run):
        return self.client.runs.wait(run.id, PATIENCE)

    def output(self, run):
        return self.ended(run).result()

    def error(self, run):
        ended = self.ended(run)
        assert ended.status == "failed", ended
        return ended.error

    def waiting(self, run, kind):
        def found():
            waiting = self.client.runs.get(run.id).waiting_for
            return waiting if waiting and waiting["type"] == kind else None

        return wait_for(found, f"the run to wait for {kind}")

    def approvals(self, count=1):
        """The pending ones, oldest first, once there are that many."""

        def found():
            pending = list(self.client.approvals.list())
            return pending[::-1] if len(pending) == count else None

        return wait_for(found, f"{count} approvals")

    def events(self, run, kind=None):
        events = self.client.runs.events(run.id, follow=False)
        return [
            event.payload if kind else event.type for event in events if kind in (None, event.type)
        ]

    def files(self, run):
        workspace = self.client.runs.workspace(run.id)
        return {file.path: workspace.read(file.path).content for file in workspace.list()}

    def count(self, table):
        with closing(apsw.Connection(str(self.db), flags=apsw.SQLITE_OPEN_READONLY)) as db:
            db.set_busy_timeout(5000)
            return db.execute(f"SELECT count(*) FROM {table}").get

    def children(self, run):
        return list(self.client.runs.list(parent_id=run.id))[::-1]


@pytest.fixture(params=["kept", "replayed"])
def engine(request, tmp_path, monkeypatch):
    """With "replayed", no suspended workflow is kept, so each wait ends in a whole replay."""
    if request.param == "replayed":
        monkeypatch.setattr(plan, "KEPT", 0)
    engine = Engine(tmp_path)
    yield engine
    engine.stop()
    if engine.db.exists():
        assert list(find_damage(engine.db)) == []

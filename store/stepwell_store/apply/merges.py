"""Taking children's results: their changes join the parent's workspace, by reference."""

from typing import Any

from stepwell_store.apply import versions
from stepwell_store.apply.run import RunRow
from stepwell_store.apply.versions import Checked, Content, Stored
from stepwell_store.db.database import one, rows
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.events import ChildMerged, EventType
from stepwell_store.protocol.messages import Failure
from stepwell_store.protocol.resources import RunStatus
from stepwell_store.read import changes, journal
from stepwell_store.read.snapshots import Snapshot

_PATHS_NAMED = 20


def take(run: RunRow, step: int, tolerant: bool) -> JsonObject:
    """The ending of a wait for the children of `step`, which have all ended.

    Its result has, by index, the errors of those that could not be merged.
    """
    db = run.batch.db
    group = one(db, "SELECT * FROM child_groups WHERE run = ? AND step = ?", run.id, step)
    if group.taken and (earlier := journal.entry(db, run.id, group.taken)):
        return earlier.ending
    sql = "UPDATE child_groups SET taken = ? WHERE run = ? AND step = ?"
    db.execute(sql, (run.step, run.id, step))
    sql = f"{journal.CHILDREN} AND status != '{RunStatus.COMPLETED}' ORDER BY r.id LIMIT 1"
    if not tolerant and (failed := one(db, sql, group.first - 1, group.last)):
        ending = journal.ending_of(db, failed)
        if group.last > group.first:
            ending["error"]["message"] += f" (In item {failed.id - group.first} of the map.)"
        return ending
    merge, refused = _Merge(run, group.position), {}
    for child in rows(
        db,
        f"""SELECT r.id, r.name, workspace, inherits
        FROM runs r JOIN workspaces w ON w.id = workspace
        WHERE r.id BETWEEN ? AND ? AND +status = '{RunStatus.COMPLETED}' ORDER BY r.id""",
        *(group.first, group.last),
    ):
        try:
            merge.add(child)
        except StepwellError as error:
            if not tolerant:
                run.paths = None  # They have moved on by the earlier children's changes.
                return {"error": Failure.of(error).to_json()}
            refused[str(child.id - group.first)] = Failure.of(error).to_json()
    for child_id, checked in merge.children.items():
        merged = ChildMerged(stepId=run.step_id, childId=child_id, fileCount=len(checked))
        run.emit(EventType.CHILD_MERGED, merged)
        versions.append(run, checked)
    return {"result": refused}


class _Merge:
    """Checks one child after another, against the parent and those before it. It writes nothing."""

    def __init__(self, run: RunRow, forked_at: int) -> None:
        self.children: dict[str, list[Checked]] = {}
        self._run = run
        self._forked_at = forked_at
        self._merged: dict[str, Content] = {}

    def add(self, child: Any) -> None:
        run, db, since = self._run, self._run.batch.db, self._forked_at
        theirs, ours = Snapshot.of(child.workspace, child.inherits), run.snapshot
        wanted, conflicts = [], []
        for old, new in changes.between(db, theirs, since, theirs.touched(db, since)):
            present = self._merged.get(new.path) or Content.of(ours.latest(db, new.path))
            if present.is_like(Content.of(old)):
                wanted.append(Stored(new.path, Content.of(new)))
            elif not present.is_like(Content.of(new)):
                conflicts.append(new.path)
            if len(wanted) > limits.MERGE_FILES:
                message = f"The child {child.name} changed over {limits.MERGE_FILES:,} files."
                raise StepwellError(Code.WORKFLOW_TOO_LARGE, message)
        if conflicts:
            more = len(conflicts) - _PATHS_NAMED
            named = ", ".join(map(quoted, conflicts[:_PATHS_NAMED]))
            named += f" and {more:,} more" if more > 0 else ""
            raise _conflict(child.name, f"It changed {named}, and so did its parent or a sibling.")
        # Deletions go first, since a file may stand where a folder has to come.
        wanted.sort(key=lambda each: each.content.hash is not None)
        try:
            self.children[child.name] = versions.check(run, wanted)
        except StepwellError as error:
            if error.code == Code.ARTIFACT_PATH_CONFLICT:
                raise _conflict(child.name, error.message) from None
            raise
        self._merged.update(wanted)


def _conflict(child_id: str, cause: str) -> StepwellError:
    return StepwellError(Code.WORKSPACE_CONFLICT, f"The child {child_id} is not merged. {cause}")

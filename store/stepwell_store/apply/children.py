"""Starting a workflow's children on forks of its workspace, a limited number at a time."""

from stepwell_store.apply import checkpoints, waking
from stepwell_store.apply.batch import Batch
from stepwell_store.apply.run import RunRow
from stepwell_store.apply.submissions import Intake, Place
from stepwell_store.db.database import insert, one, rows, scalar
from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.events import ChildStarted, EventType
from stepwell_store.protocol.messages import Children
from stepwell_store.read.snapshots import Snapshot


def check(run: RunRow, children: Children) -> None:
    if run.depth >= limits.CHILD_DEPTH:
        message = f"Children may be {limits.CHILD_DEPTH} deep, and this run is that far down."
        raise StepwellError(Code.WORKFLOW_TOO_LARGE, message)
    if not (0 < len(children.runs) <= limits.MAP_CHILDREN and children.limit):
        message = f"A step may start 1 to {limits.MAP_CHILDREN:,} children."
        raise StepwellError(Code.WORKFLOW_TOO_LARGE, message)


def start(run: RunRow, children: Children) -> None:
    batch, db, position = run.batch, run.batch.db, run.position
    layers = Snapshot.of(run.workspace, run.inherits, position).layers
    inherits = codec.dumps(checkpoints.for_fork(db, layers)).decode()
    priority = scalar(db, "SELECT priority FROM runs WHERE id = ?", run.id)
    family = run.id, run.step, run.root or run.id, run.depth + 1, run.tenant
    intake, ids = Intake(batch), []
    for index, child in enumerate(children.runs):
        run.emit(EventType.CHILD_STARTED, ChildStarted(stepId=run.step_id, childId=child.run_id))
        state = "ready" if index < children.limit else "blocked"
        workspace = intake.add_workspace(child.run_id, run.tenant, inherits)
        ids.append(intake.add(child, Place(workspace, state, priority, children.queue, *family)))
    db.execute(
        """INSERT INTO inheritances SELECT r.workspace, ancestor, through FROM runs r, (
            SELECT ancestor, through FROM inheritances WHERE fork = ?1 UNION ALL VALUES (?1, ?2))
        WHERE r.id BETWEEN ?3 AND ?4""",
        (run.workspace, position, ids[0], ids[-1]),
    )
    insert(
        db,
        "child_groups",
        run=run.id,
        step=run.step,
        first=ids[0],
        last=ids[-1],
        position=position,
        width=children.limit,
        unfinished=len(ids),
    )
    run.has_ties = True


def note_end(child: RunRow, had_room: bool) -> None:
    """Let the next one start, and after the last, wake the parent."""
    batch = child.batch
    group = one(
        batch.db,
        """UPDATE child_groups
        SET unfinished = unfinished - 1, done_at = iif(unfinished = 1, ?, NULL)
        WHERE run = ? AND step = ? RETURNING first, last, unfinished""",
        *(batch.steady, child.parent, child.parent_step),
    )
    if not group.unfinished:
        waking.refresh(batch, child.parent, "children", str(child.parent_step))
    elif had_room:
        _admit(batch, group.first, group.last, 1)


def note_resumed(batch: Batch, parent: int, step: int, count: int) -> None:
    """So many failed children are blocked again, and may start as there is room."""
    group = one(
        batch.db,
        """UPDATE child_groups SET unfinished = unfinished + ?, done_at = NULL
        WHERE run = ? AND step = ? RETURNING first, last, width, unfinished""",
        *(count, parent, step),
    )
    waking.refresh(batch, parent, "children", str(step))
    blocked = scalar(batch.db, f"SELECT count(*) {_BLOCKED}", group.first, group.last)
    _admit(batch, group.first, group.last, max(group.width - group.unfinished + blocked, 0))


_BLOCKED = """FROM runs INDEXED BY runs_by_wait
    WHERE waiting_for = 'limit' AND id BETWEEN ?1 AND ?2 AND state = 'blocked'"""


def _admit(batch: Batch, first: int, last: int, count: int) -> None:
    """They join the back of the line, so that a long map keeps no other run waiting."""
    batch.db.execute(
        f"""UPDATE runs SET state = 'ready', ready_at = ?3, turn_at = ?3
        WHERE id IN (SELECT id {_BLOCKED} ORDER BY id LIMIT ?4)""",
        (first, last, batch.steady, count),
    )
    batch.effects.backlog_changed |= batch.db.changes() > 0


def below(batch: Batch, seed: str, *values: object) -> list[tuple[int, int, bool]]:
    """The runs that a query for IDs gives, and all their descendants, youngest first.

    Each is its ID, its workspace, and whether it is unfinished.
    """
    return rows(
        batch.db,
        f"""WITH RECURSIVE family (id) AS (
            {seed} UNION ALL SELECT r.id FROM family CROSS JOIN runs r ON r.parent = family.id)
        SELECT id, workspace, ended_at IS NULL FROM family CROSS JOIN runs USING (id)
        ORDER BY id DESC""",
        *values,
    )

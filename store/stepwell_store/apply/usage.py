"""Counting a model's tokens, in the commit that records its reply or its summary."""

from collections.abc import Iterator

from stepwell_store.apply.batch import Charge
from stepwell_store.apply.run import RunRow
from stepwell_store.db.buffer import Accumulate
from stepwell_store.db.database import scalar
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.read.usage import MOST_TOKENS, SPANS, TOKENS

_USAGE = Accumulate("usage", "span start tenant model", " ".join(("requests", *TOKENS)))
_RUN_USAGE = Accumulate("run_usage", "run", " ".join(TOKENS))


def count_response(run: RunRow, payload: JsonObject) -> None:
    _count(run, _charge_of(payload))


def count_compaction(run: RunRow, payload: JsonObject) -> None:
    run.batch.effects.compactions += 1
    charge = _charge_of(payload)
    if any(charge.tokens):  # Cutting results takes no request.
        _count(run, charge)


def _count(run: RunRow, charge: Charge) -> None:
    batch, now = run.batch, run.batch.now
    for span in SPANS:
        batch.rows.add(_USAGE, span, now - now % span, run.tenant, charge.model, 1, *charge.tokens)
    for each in _lineage(run):
        batch.rows.add(_RUN_USAGE, each, *charge.tokens)
    batch.effects.charges.append(charge)


def _lineage(run: RunRow) -> Iterator[int]:
    """The run and its ancestors, whose rows were all written before it could be claimed."""
    yield run.id
    above = run.parent
    for _ in range(run.depth - 1):
        yield above
        above = scalar(run.batch.stale_db, "SELECT parent FROM runs WHERE id = ?", above)
    if above:
        yield above


def _charge_of(payload: JsonObject) -> Charge:
    """A provider's nonsense counts as nothing. To refuse it would lose a reply that is paid for."""
    model, usage = payload.get("model"), payload.get("usage")
    name = model[: limits.NAME_CHARACTERS] if model and isinstance(model, str) else "unknown"
    given = usage if isinstance(usage, dict) else {}
    return Charge(name, tuple(_tokens(given.get(key)) for key in TOKENS.values()))


def _tokens(given: Json) -> int:
    return given if type(given) is int and 0 <= given <= MOST_TOKENS else 0

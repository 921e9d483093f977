"""`client.schedules`."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

from stepwell.client import exchanges, submissions
from stepwell.client.drivers import Driver, RequestGroup, call, iterate
from stepwell.client.operations import Items, Operation
from stepwell.client.server import route
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError
from stepwell_store.protocol.schedules import Schedule


class Schedules(RequestGroup[Driver]):
    @call
    def put(
        self,
        id: str,
        run: Mapping[str, Any],
        *,
        cron: str | None = None,
        at: datetime | None = None,
        timezone: str | None = None,
        overlap: Literal["skip", "queue"] = "skip",
        paused: bool = False,
    ) -> Operation[Schedule]:
        """Create or replace a schedule. `run` is a dict of `runs.create`'s arguments.

        It fires at each time of `cron` in `timezone`, by default UTC, or once `at` a time. A naive
        `at` is in `timezone`, or without one is local time.
        """
        if not isinstance(run, Mapping):
            message = 'Give `run` as a dict of runs.create\'s arguments, as in {"message": "…"}.'
            raise StepwellError(Code.REQUEST_INVALID, message)
        body = {"cron": cron, "at": _instant(at, timezone), "timezone": timezone}
        wanted = {"run": submissions.run_request(run), "overlap": overlap, "paused": paused}
        return self._put(id, body | wanted)

    @call
    def get(self, schedule_id: str) -> Operation[Schedule]:
        """The schedule as it is now."""
        sent = yield from exchanges.get(self._server, route("schedule", schedule_id))
        return Schedule.from_json(sent)

    @iterate
    def list(self, *, tenant: str | None = None) -> Items[Schedule]:
        """All schedules, or a tenant's, newest first."""
        query, parse = {"tenant": tenant}, Schedule.from_json
        return exchanges.pages(self._server, "/v1/schedules", query, "schedules", parse)

    @call
    def pause(self, schedule_id: str) -> Operation[Schedule]:
        """Submit no more runs until it is resumed. Those already submitted go on."""
        return self._set_paused(schedule_id, True)

    @call
    def resume(self, schedule_id: str) -> Operation[Schedule]:
        """Let a paused schedule fire again."""
        return self._set_paused(schedule_id, False)

    @call
    def delete(self, schedule_id: str) -> Operation[None]:
        """Remove a schedule. Its runs stay."""
        path = route("schedule", schedule_id)
        return exchanges.delete(self._server, path, Code.SCHEDULE_NOT_FOUND)

    def _set_paused(self, schedule_id: str, paused: bool) -> Operation[Schedule]:
        sent = yield from exchanges.get(self._server, route("schedule", schedule_id))
        if sent["paused"] == paused:
            return Schedule.from_json(sent)
        kept = {key: sent[key] for key in ("cron", "at", "timezone", "run", "overlap")}
        return (yield from self._put(schedule_id, kept | {"paused": paused}))

    def _put(self, schedule_id: str, body: JsonObject) -> Operation[Schedule]:
        if isinstance(schedule_id, str) and (not schedule_id or "/" in schedule_id):
            message = "A schedule's ID is not empty, and has no slash."
            raise StepwellError(Code.REQUEST_INVALID, message)
        path = route("schedule", schedule_id)
        given = {key: value for key, value in body.items() if value is not None}
        return Schedule.from_json((yield from exchanges.mutate(self._server, "PUT", path, given)))


def _instant(at: datetime | None, timezone: str | None) -> str | None:
    if timezone is not None and isinstance(at, datetime) and at.tzinfo is None:
        return at.isoformat()
    return exchanges.instant(at)

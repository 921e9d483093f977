"""`client.approvals`."""

from collections.abc import Mapping
from typing import Any, Literal

from stepwell.client import downloads, exchanges, targets
from stepwell.client.drivers import Driver, RequestGroup, call, iterate
from stepwell.client.operations import Items, Operation
from stepwell.client.server import route
from stepwell.client.sources import Local
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.resources import Approval, ApprovalStatus


class Approvals(RequestGroup[Driver]):
    @iterate
    def list(
        self,
        *,
        status: ApprovalStatus | Literal["all"] = "pending",
        run_id: str | None = None,
        thread_id: str | None = None,
        tenant: str | None = None,
    ) -> Items[Approval]:
        """Newest first. A thread's include those of its runs' children."""
        query = {"status": status, "runId": run_id, "threadId": thread_id, "tenant": tenant}
        parse = Approval.from_json
        return exchanges.pages(self._server, "/v1/approvals", query, "approvals", parse)

    @call
    def get(self, approval_id: str) -> Operation[Approval]:
        """The approval as it is now."""
        sent = yield from exchanges.get(self._server, route("approval", approval_id))
        return Approval.from_json(sent)

    @call
    def patch(self, approval_id: str, *, to: Local | None = None) -> Operation[str]:
        """The changes that it holds, as one patch for `git apply`. With `to`, it goes there."""
        url = f"{route('approval', approval_id)}/patch"
        return (yield from downloads.document(self._server, url, {}, "text/x-diff", to)).decode()

    @call
    def approve(
        self,
        approval_id: str,
        message: str | None = None,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Operation[Approval]:
        """Let the run go on. `arguments` replace those of a call that has not executed."""
        said = {"message": message, "by": by, "arguments": targets.plain(arguments)}
        return self._decide(approval_id, {"decision": "approve", **said})

    @call
    def reject(
        self, approval_id: str, message: str | None = None, *, by: str | None = None
    ) -> Operation[Approval]:
        """Decline. A held call commits no file, and fails with `message`."""
        return self._decide(approval_id, {"decision": "reject", "message": message, "by": by})

    def _decide(self, approval_id: str, body: JsonObject) -> Operation[Approval]:
        sent = yield from exchanges.mutate(
            self._server, "POST", route("approval", approval_id), body
        )
        return Approval.from_json(sent)

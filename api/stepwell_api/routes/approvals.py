"""Listing, reading and deciding approvals."""

from collections.abc import AsyncIterator
from typing import Annotated, get_args

from starlette.requests import Request
from starlette.responses import Response

from stepwell_api.auth.guards import Access
from stepwell_api.backend.services import Backend
from stepwell_api.http.bodies import JsonBody
from stepwell_api.http.requests import DecisionRequest
from stepwell_api.routes import patches
from stepwell_api.routes.views import OF_OBJECTS
from stepwell_api.routing import parameters
from stepwell_api.routing.answers import TEXT, answer, enum
from stepwell_api.routing.endpoints import Endpoint
from stepwell_api.routing.parameters import Before, Limit, Parameter
from stepwell_store.protocol.codec import Json
from stepwell_store.protocol.errors import Code
from stepwell_store.protocol.messages import Decide
from stepwell_store.protocol.resources import ApprovalStatus
from stepwell_store.read import approvals
from stepwell_store.read.changes import Change

_STATUS = Parameter(
    "status",
    "Only approvals with this status.",
    enum(*get_args(ApprovalStatus), "all") | {"default": "pending"},
    is_filter=True,
)
_RUN = Parameter("runId", "Only this run's own.", is_filter=True, errors=[Code.RUN_NOT_FOUND])
_PATCH = answer("For `git apply`. Empty unless the tool has executed and changed files.")
_PATCH["content"] = {"text/x-diff": {"schema": TEXT}}


@Endpoint(
    "GET /v1/approvals", {200: answer("Newest first.", "ApprovalPage")}, access=Access.THREAD_FILTER
)
async def list_approvals(
    backend: Backend,
    status: Annotated[str, _STATUS],
    run_id: Annotated[str | None, _RUN],
    thread_id: Annotated[str | None, parameters.THREAD],
    tenant: parameters.TenantFilter,
    before: Before,
    limit: Limit,
) -> Json:
    """List approvals.

    A thread's include those of its runs' children.
    """
    wanted = approvals.Filter(None if status == "all" else status, run_id, thread_id, tenant)
    found, last = await backend.read.run_in_thread(approvals.page, wanted, before, limit)
    return {"approvals": found, "nextCursor": parameters.next_cursor(last)}


@Endpoint("GET /v1/approvals/{approval}", {200: answer("The approval.", "Approval")})
async def get_approval(backend: Backend, approval: str) -> Json:
    """Get an approval."""
    return await backend.read.run_in_thread(approvals.get, approval)


@Endpoint("GET /v1/approvals/{approval}/patch", {200: _PATCH}, errors=OF_OBJECTS)
async def get_approval_patch(request: Request, backend: Backend, approval: str) -> Response:
    """Get the changes that an approval holds."""
    held = await backend.read.run_in_thread(approvals.held_changes, approval)

    async def chunks() -> AsyncIterator[list[Change]]:
        yield held

    return patches.response(request, chunks(), lambda db: approvals.find(db, approval))


@Endpoint(
    "POST /v1/approvals/{approval}",
    {200: answer("The approval, as it is decided.", "Approval")},
    errors=[Code.APPROVAL_DECIDED],
)
async def decide_approval(backend: Backend, approval: str, body: JsonBody[DecisionRequest]) -> Json:
    """Approve or reject.

    A repeat is harmless.
    """
    said = await body.read()
    is_approved = said.decision == "approve"
    await backend.command(Decide(approval, is_approved, said.message, said.by, said.arguments))
    return await backend.read.run_in_thread(approvals.get, approval)

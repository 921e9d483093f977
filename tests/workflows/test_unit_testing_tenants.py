"""`tenant=` in `stepwell.testing`."""

import pytest

from stepwell import Context, Workflow, testing, tool, workflow


@tool
def whose(ctx: Context) -> str | None:
    return ctx.tenant


@workflow
async def asks(wf: Workflow) -> list[str | None]:
    return [wf.tenant, await wf.call(whose)]


@pytest.mark.parametrize("tenant", ["acme", None])
def test_tools_and_workflows_see_the_tenant_that_a_test_gives(tenant):
    assert whose(testing.context(tenant=tenant)) == tenant
    assert testing.start(asks, tenant=tenant).result() == [tenant, tenant]

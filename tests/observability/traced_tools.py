import asyncio

from opentelemetry import trace
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import stepwell
from stepwell.pydantic_ai import StepwellDurability

agent = Agent(TestModel(), name="helper", capabilities=[StepwellDurability()])


@stepwell.tool(retries=1)
def near(ctx, text: str):
    with trace.get_tracer("shop").start_as_current_span("own"):
        pass
    if ctx.attempt == 1:
        raise ValueError(text)


@stepwell.tool(queue="far")
async def far(ctx, text: str):
    with trace.get_tracer("shop").start_as_current_span("own"):
        await asyncio.sleep(0)
    return text


@stepwell.workflow
async def family(wf):
    children = [await wf.spawn(each, text="secret") for each in (near, far)]
    for child in children:
        await child.result()
    await agent.run("secret")


@stepwell.workflow
async def idle(wf):
    await wf.sleep(3600)


@stepwell.tool
def once(ctx):
    if ctx.attempt == 1:
        raise ValueError("secret")

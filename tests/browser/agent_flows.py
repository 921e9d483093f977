"""A durable agent for the viewer's test project. Copied there, and imported by no test."""

import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from stepwell import Workflow, workflow
from stepwell.pydantic_ai import StepwellDurability

model = OpenAIChatModel("gpt-5.5", provider=OpenAIProvider(base_url=os.environ["PROVIDER_URL"]))
clerk = Agent(model, name="clerk", capabilities=[StepwellDurability(stream=True)])


@clerk.tool_plain
def look_up(word: str) -> str:
    return f"{word} is a noun"


@workflow
async def consult(wf: Workflow) -> str:
    answer = await clerk.run("What is a well?")
    await wf.receive("thanks")
    return answer.output


@workflow
async def delegate(wf: Workflow) -> object:
    return await (await wf.spawn(consult)).result()

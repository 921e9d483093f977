"""The project that the real model works in."""

import os

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from stepwell import Context, Workflow, tool, workflow
from stepwell.pydantic_ai import StepwellDurability, toolset


@tool
def get_weather(ctx: Context, city: str) -> str:
    """Give the weather in a city."""
    ctx.artifacts.write("city.txt", city)
    return "Snow, -17 degrees"


forecaster = Agent(
    OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url=f"{os.environ['LLAMA_URL']}/v1")),
    name="forecaster",
    model_settings={"temperature": 0, "seed": 1, "max_tokens": 64},
    toolsets=[toolset(get_weather, files=False)],
    capabilities=[StepwellDurability(stream=True)],
)


@workflow
async def forecast(wf: Workflow, question: str) -> str:
    return (await forecaster.run(question)).output

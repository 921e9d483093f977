"""Agents whose model follows a script."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from stepwell import workflow
from stepwell.pydantic_ai import StepwellDurability


class Script:
    """A turn is a list of `(name, arguments)`. After the last, the model says "done"."""

    def __init__(self, *turns):
        self.turns, self.requests, self.offered, self.told = turns, 0, [], []

    def agent(self, name="a", capabilities=(), durability=None, **options):
        capabilities = [*capabilities, durability or StepwellDurability()]
        return Agent(FunctionModel(self._reply), name=name, capabilities=capabilities, **options)

    async def _reply(self, messages, info):
        self.requests += 1
        self.offered = [tool.name for tool in info.function_tools]
        parts = [part for message in messages for part in message.parts]
        self.told = [part.content for part in parts if isinstance(part, ToolReturnPart)]
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        if turn == len(self.turns):
            return ModelResponse([TextPart("done")])
        return ModelResponse([ToolCallPart(*call) for call in self.turns[turn]])


def asking(agent, **options):
    @workflow
    async def ask(wf):
        return (await agent.run("go", **options)).output

    return ask

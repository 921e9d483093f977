"""The job of the `models` section, done by a pydantic-ai agent that stores nothing."""

import asyncio
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager

import httpx2
from pydantic_ai import Agent, UsageLimits
from pydantic_ai import messages as m
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def count_down(number: int) -> int:
    """Give the number before this one."""
    return number - 1


class PlainAgent:
    def __init__(self, runner: asyncio.Runner, model: OpenAIChatModel) -> None:
        self._runner = runner
        self._agent = Agent(model, tools=[count_down])
        self._agent.instrument = False

    def run(self, message: str, history: list[m.ModelMessage], streams: bool) -> tuple[str, float]:
        """The output, and the processor seconds that it took. The run joins `history`."""
        started = time.process_time()
        run = self._agent.run(
            message,
            message_history=history,
            event_stream_handler=_read if streams else None,
            usage_limits=UsageLimits(request_limit=None),
        )
        result = self._runner.run(run)
        history += result.new_messages()
        return result.output, time.process_time() - started


@contextmanager
def plain_agent(name: str, url: str) -> Iterator[PlainAgent]:
    with asyncio.Runner() as runner:
        http = httpx2.AsyncClient(trust_env=False, timeout=90)
        provider = OpenAIProvider(base_url=url, api_key="none", http_client=http)
        try:
            yield PlainAgent(runner, OpenAIChatModel(name, provider=provider))
        finally:
            runner.run(http.aclose())


def history_of(turns: int) -> list[m.ModelMessage]:
    """As a run of that many turns leaves it."""
    history: list[m.ModelMessage] = [m.ModelRequest.user_text_prompt(f"Count down from {turns}")]
    for n in range(turns, 0, -1):
        history.append(m.ModelResponse([m.ToolCallPart("count_down", {"number": n}, f"old_{n}")]))
        history.append(m.ModelRequest([m.ToolReturnPart("count_down", n - 1, f"old_{n}")]))
    return [*history, m.ModelResponse([m.TextPart("Done")])]


async def _read(_: object, events: AsyncIterable[object]) -> None:
    async for _event in events:
        pass

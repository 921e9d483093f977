"""Requests to the loopback server with no run around them."""

import asyncio

from pydantic_ai.messages import ModelRequest, UserPromptPart
from pydantic_ai.tools import ToolDefinition

from stepwell_worker.plans.model import provider as providers
from stepwell_worker.plans.model.config import ModelConfig
from stepwell_worker.steps.event_loop import shared_loop
from tests.support.providers import NAMES
from tests.support.waiting import PATIENCE

TOOL = ToolDefinition(name="f", description="Do.", parameters_json_schema={"type": "object"})


class Caller:
    def __init__(self, server, provider, name=None, **fields):
        self.server, self.pieces = server, []
        wire = provider if provider in NAMES else "openai"
        fields = {"base_url": server.base_url(wire), "instructions": None} | fields
        self.config = ModelConfig(provider, name or NAMES[wire], max_turns_per_run=1, **fields)

    def on_text(self, text):
        self.pieces.append(text)

    def request(self, content="Go.", **options):
        messages = [ModelRequest([UserPromptPart(content)])]
        return providers.request(self.config, messages, "Brief.", [TOOL], self.on_text, **options)

    def ask(self, *replies, answer=None, **options):
        self.server.will(*replies)
        self.server.answer, self.pieces = answer, []
        return self.run(self.request(**options))

    @staticmethod
    def run(coroutine):
        shared = shared_loop("models")
        shared.acquire()
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, shared.loop).result(PATIENCE)
        finally:
            shared.release()

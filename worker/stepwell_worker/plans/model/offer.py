"""What a run puts before its model besides the conversation: instructions and tools."""

from functools import cached_property
from typing import NamedTuple

from stepwell_store.protocol.codec import JsonObject
from stepwell_worker.plans.model import outputs, result_text
from stepwell_worker.plans.model.config import ModelConfig, Models
from stepwell_worker.plans.model.outputs import Output
from stepwell_worker.plans.model.tool_calls import check_names
from stepwell_worker.plans.model.window import tokens_in
from stepwell_worker.tools.registry import RESERVED_NAMES, Registry


class Definition(NamedTuple):
    name: str
    description: str | None
    schema: JsonObject


_READER = Definition(result_text.READER, result_text.READER_DESCRIPTION, result_text.READER_SCHEMA)


class Offer:
    """What may be at fault is looked at on first use, so that a step gets the error."""

    def __init__(self, models: Models, registry: Registry, request: JsonObject) -> None:
        self._models = models
        self._registry = registry
        self._request = request
        wanted = request.get("tools")
        self.callable = {t.name: t for t in registry.offered if wanted is None or t.name in wanted}
        self._tokens: dict[bool, int] = {}

    @cached_property
    def config(self) -> ModelConfig:
        config = self._models.get(self._request.get("model"))
        for name in self._request.get("tools") or ():
            if name not in RESERVED_NAMES:
                self._registry.get(name)  # A misspelt name fails the run before anything is paid.
        check_names(config, self.callable.values())
        return config

    @cached_property
    def output(self) -> Output | None:
        schema = self._request.get("outputSchema")
        return None if schema is None else Output(schema, self.callable)

    @cached_property
    def instructions(self) -> str:
        ending = self.output.instructions if self.output else None
        given = self.config.instructions, self._request.get("instructions"), ending
        return "\n\n".join(filter(None, given))

    @property
    def own_tokens(self) -> int:
        """Of the part that the thread's next run does not inherit."""
        return tokens_in([self._request.get("instructions"), self._request.get("outputSchema")])

    def tools(self, has_cuts: bool) -> list[Definition]:
        tools = [Definition(t.name, t.description, t.schema) for t in self.callable.values()]
        if output := self.output:
            tools.append(Definition(output.tool_name, outputs.DESCRIPTION, output.parameters))
        if has_cuts and _READER.name not in self.callable:
            tools.append(_READER)
        return tools

    def tokens(self, has_cuts: bool) -> int:
        if has_cuts not in self._tokens:
            tools = [list(each) for each in self.tools(has_cuts)]
            self._tokens[has_cuts] = tokens_in([self.instructions, tools]) + 10 * len(tools)
        return self._tokens[has_cuts]

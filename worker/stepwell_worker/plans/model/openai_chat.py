"""The model behind `provider = "openai"`, which may be any server that imitates OpenAI."""

from typing import Any

from openai.types.chat import ChatCompletion
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel


class CompatibleChatModel(OpenAIChatModel):
    """Gives OpenRouter its `reasoning_details` back, through the library's hooks for subclasses."""

    def _process_provider_details(self, response: ChatCompletion) -> dict[str, Any] | None:
        details = super()._process_provider_details(response) or {}
        if reasoning := getattr(response.choices[0].message, "reasoning_details", None):
            details["reasoning_details"] = reasoning
        return details

    def _map_model_response(self, message: ModelResponse) -> Any:
        mapped = super()._map_model_response(message)
        if mapped and (reasoning := (message.provider_details or {}).get("reasoning_details")):
            return {**mapped, "reasoning_details": reasoning}
        return mapped

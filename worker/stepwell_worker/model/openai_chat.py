"""Chat Completions, as the servers that imitate it really send them."""

from typing import Any

from openai.types.chat import ChatCompletion
from pydantic_ai.models.openai import OpenAIChatModel


class CompatibleChatModel(OpenAIChatModel):
    def validate_completion(self, response: ChatCompletion) -> Any:
        """The library's hook for repairs. A call with no ID would otherwise void the reply."""
        for choice in response.choices or ():
            for call in getattr(choice.message, "tool_calls", None) or ():
                call.id = call.id or ""
        return super().validate_completion(response)

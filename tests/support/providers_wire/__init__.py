"""The providers' wire formats, and the rules by which they refuse a conversation.

Each rule names its source: a type of the provider's SDK, a page of its docs, or a public thread
that quotes the error. "Reported" marks an error that is known only from other projects' code that
handles it. None of this was recorded from a live service, and the messages are shortened.
"""

from tests.support.providers_wire.anthropic import Anthropic
from tests.support.providers_wire.common import SIGNATURE
from tests.support.providers_wire.google import Google
from tests.support.providers_wire.openai_chat import OpenAIChat
from tests.support.providers_wire.openai_responses import OpenAIResponses
from tests.support.providers_wire.openrouter import OpenRouter

__all__ = ["FORMATS", "SIGNATURE", "anthropic_stream"]

FORMATS = {
    "openai": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": Anthropic(),
    "google": Google(),
    "openrouter": OpenRouter(),
}


def anthropic_stream(message):
    wire = FORMATS["anthropic"]
    return "".join(map(wire.frame, wire.events(message, None, {})))

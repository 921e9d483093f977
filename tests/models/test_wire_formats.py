"""The loopback server's replies against the types that each provider publishes in its SDK.

An SDK reads a reply leniently, so a completed run does not show that it was well formed.
"""

import json

import pytest

from tests.support.providers import Reply
from tests.support.providers_wire import FORMATS


def published_type(provider):
    if provider == "openai-responses":
        from openai.types.responses import Response as Published
    elif provider == "openai":
        from openai.types.chat import ChatCompletion as Published
    elif provider == "anthropic":
        from anthropic.types import Message as Published
    else:
        from google.genai.types import GenerateContentResponse as Published
    return Published


@pytest.mark.parametrize("provider", list(FORMATS)[:4])
@pytest.mark.parametrize("ending", [None, "length", "refusal"])
@pytest.mark.parametrize("calls", [[], [("read_file", {"path": "a"}, "id_1")]])
def test_a_reply_has_the_published_shape(provider, ending, calls):
    body = FORMATS[provider].reply(Reply("Text.", ending=ending, thought="Hm."), calls)
    parsed = published_type(provider).model_validate_json(json.dumps(body))
    assert parsed.model_fields_set <= type(parsed).model_fields.keys()
    assert "Text." in parsed.model_dump_json()

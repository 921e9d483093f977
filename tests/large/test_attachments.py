"""A streamed file, attached to a message for a model."""

import base64
import json

from tests.large.streaming_tools import MIB, noise
from tests.support.api import body
from tests.support.providers import KEYS, Provider, Reply


def test_the_provider_gets_all_of_a_streamed_attachment(deploy, broker):
    data = b"%PDF-1.7\n" + noise("attached", 5 * MIB)
    with Provider() as provider:
        api = deploy(broker, settings=provider.settings("openai"), env=KEYS).start().api
        files = api.workspace(thread := api.thread())
        api.completed(body(api.http.put(f"{files.route}/files/a.pdf", content=data), 202))
        provider.will(Reply("Noise."))
        request = {"message": "What is it?", "attachments": ["a.pdf"], "threadId": thread}
        assert api.completed(body(api.post("/v1/runs", request), 202))["output"] == "Noise."
        is_sent = base64.b64encode(data).decode() in json.dumps(provider.requests[0])
        assert is_sent

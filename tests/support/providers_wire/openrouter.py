"""OpenRouter: Chat Completions with its own reasoning, usage and errors, in front of Claude.

Its types are `ChatResult` and `ChatStreamChunk` in OpenRouterTeam/python-sdk, and the pages named
here are in OpenRouterTeam/docs. It passes on the refusals of the provider behind it, so the rules
of Chat Completions are assumed to hold.
"""

from tests.support.providers_wire.anthropic import breakpoint_problems
from tests.support.providers_wire.common import SIGNATURE, Fault, blocks, fragments
from tests.support.providers_wire.openai_chat import OpenAIChat

DETAIL = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}


class OpenRouter(OpenAIChat):
    route = r"/api/v1/chat/completions"
    base = "/api/v1"
    longest_id = None

    def reply(self, reply, calls):
        answer = super().reply(reply, calls)
        [choice] = answer["choices"]
        native = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
        choice["native_finish_reason"] = native.get(choice["finish_reason"])
        answer["usage"] |= {"cost": 0.0001, "is_byok": False}
        origin = {"model": "anthropic/claude-sonnet-5.5", "provider": "Anthropic"}
        return answer | origin | {"id": "gen-1", "system_fingerprint": None}

    def reasoning(self, thought):
        detail = DETAIL | {"text": thought, "signature": SIGNATURE}
        return {"reasoning": thought, "reasoning_details": [detail]}

    def events(self, answer, pieces, request):
        yield ": OPENROUTER PROCESSING"  # api_reference/streaming
        yield from super().events(answer, pieces, request)

    def reasoning_deltas(self, fields):
        if thought := fields.pop("reasoning", None):
            del fields["reasoning_details"]
            for piece in fragments(thought):
                yield {"reasoning": piece, "reasoning_details": [DETAIL | {"text": piece}]}
            yield {"reasoning_details": [DETAIL | {"signature": SIGNATURE}]}
        yield from super().reasoning_deltas(fields)

    def reports_usage(self, request):
        return True  # Always, in a last chunk with no choices: api_reference/streaming.

    def frame(self, event):
        is_comment = isinstance(event, str) and event.startswith(":")
        return f"{event}\n\n" if is_comment else super().frame(event)

    def fault(self, fault):
        return {"error": {"code": fault.status, "message": fault.message}}

    def stream_error(self, sent):
        """api_reference/errors-and-debugging, "Mid-stream errors"."""
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
        error = self.fault(Fault(502, "Provider disconnected unexpectedly"))
        error["error"]["metadata"] = {"error_type": "provider_unavailable"}
        return sent[-1] | error | {"choices": [choice]}

    def too_long(self, tokens, limit):
        """refly-ai/refly#1177."""
        message = (
            f"This endpoint's maximum context length is {limit} tokens. However, you requested "
            f"about {tokens} tokens ({tokens} of text input). Please reduce the length of either "
            'one, or use the "middle-out" transform to compress your prompt automatically.'
        )
        return Fault(400, message)

    def problems(self, request):
        yield from super().problems(request)
        messages = request["messages"]
        if request["model"].startswith("anthropic/"):  # guides/best-practices/prompt-caching
            content = [block for message in messages for block in blocks(message)]
            yield from breakpoint_problems([*request.get("tools", ()), *content, request])
        for message in messages:  # guides/best-practices/reasoning-tokens
            for detail in message.get("reasoning_details") or ():
                if (
                    detail.get("format") == DETAIL["format"]
                    and detail.get("signature") != SIGNATURE
                ):
                    yield "Invalid `signature` in `thinking` block"

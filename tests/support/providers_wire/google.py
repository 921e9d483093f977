"""Google's Gemini API, after `GenerateContentResponse` in its SDK."""

import base64
import json
import re
from collections import Counter

from tests.support.providers_wire.common import SIGNATURE, USAGE, Fault, Format, fragments

STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}
# From memory of its guide to images. That it refuses a GIF is reported.
IMAGES = ("image/png", "image/jpeg", "image/webp", "image/heic", "image/heif")
UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()


class Google(Format):
    route = r":(streamG|g)enerateContent"

    def reply(self, reply, calls):
        (sent, made), (read, _) = reply.usage or USAGE, reply.cached
        if reply.ending == "blocked":
            feedback = {"blockReason": "PROHIBITED_CONTENT"}
            return {"promptFeedback": feedback, "usageMetadata": {"promptTokenCount": sent}}
        parts = [{"text": reply.thought, "thought": True}] if reply.thought else []
        parts += [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": name, "args": given}} for name, given, _ in calls]
        if reply.thought or calls:
            parts[-len(calls) or -1]["thoughtSignature"] = SIGNATURE
        finish = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.ending, "STOP")
        finish = reply.finish or finish
        usage = {"promptTokenCount": sent, "candidatesTokenCount": made}
        usage |= {"totalTokenCount": sent + made}
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
            "usageMetadata": usage | ({"cachedContentTokenCount": read} if read else {}),
            "modelVersion": "gemini-3-pro-preview",
            "responseId": "response-1",
        }

    def events(self, answer, pieces, request):
        """A call comes whole, and a signature on text comes after it, in an empty part."""
        if "candidates" not in answer:
            yield answer
            return
        [candidate] = answer["candidates"]
        last = {"text": ""}
        so_far = {
            "usageMetadata": {"promptTokenCount": answer["usageMetadata"]["promptTokenCount"]}
        }
        for part in candidate["content"]["parts"]:
            split = [part]
            if "text" in part:
                last |= {"thoughtSignature": SIGNATURE} if "thoughtSignature" in part else {}
                kind = {"thought": True} if part.get("thought") else {}
                texts = pieces if pieces and not kind else fragments(part["text"])
                split = [kind | {"text": text} for text in texts]
            for each in split:
                content = {"role": "model", "parts": [each]}
                yield answer | so_far | {"candidates": [{"content": content}]}
        yield answer | {"candidates": [candidate | {"content": {"role": "model", "parts": [last]}}]}

    def frame(self, event):
        if "error" in event:  # Bare JSON, over several lines. SDK: `_iter_response_stream`.
            return json.dumps(event, indent=2) + "\n"
        return f"data: {json.dumps(event)}\r\n\r\n"

    def is_output(self, event):
        parts = [part for each in event.get("candidates", ()) for part in each["content"]["parts"]]
        return any("functionCall" in p or (p["text"] and not p.get("thought")) for p in parts)

    def fault(self, fault):
        status = STATUSES.get(fault.status, "UNAVAILABLE")
        return {"error": {"code": fault.status, "message": fault.message, "status": status}}

    def stream_error(self, sent):
        return self.fault(Fault(503, "The model is overloaded. Please try again later."))

    def too_long(self, tokens, limit):
        """Reported."""
        message = f"The input token count ({tokens}) exceeds the maximum number of tokens allowed"
        return Fault(400, f"{message} ({limit}).")

    def problems(self, request):
        contents = request["contents"]
        if not all(content["parts"] for content in contents):  # Reported.
            yield "contents.parts must not be empty."
        # SDK: Content.role
        if not all(content.get("role", "user") in ("user", "model") for content in contents):
            yield "Please use a valid role: user, model."
        for name in self.tools(request):  # SDK: FunctionDeclaration.name
            if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", name):
                yield f"Invalid function name {name!r}."
        yield from _pairing_problems(contents)
        yield from _signature_problems(contents)
        for content in contents:
            for part in content["parts"]:
                data = part.get("inlineData", {})
                kind = data.get("mimeType") or data.get("mime_type") or ""
                if kind.startswith("image/") and kind not in IMAGES:
                    yield f"Unsupported MIME type: {kind}"

    def tools(self, request):
        groups = request.get("tools", ())
        return [each["name"] for group in groups for each in group["functionDeclarations"]]


def _named(content, kind):
    parts = (part[kind] for part in content["parts"] if kind in part)
    return Counter((each.get("id"), each["name"]) for each in parts)


def _pairing_problems(contents):
    """GoogleCloudPlatform/generative-ai#368; google-gemini/gemini-cli#3814 and #26486."""
    waiting, role = Counter(), None
    for content in [*contents, {"parts": []}]:
        results = _named(content, "functionResponse")
        if results and not waiting:
            yield (
                "Please ensure that function response turn comes immediately after a function "
                "call turn."
            )
        if results != waiting:
            yield (
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )
        waiting = _named(content, "functionCall")
        if waiting and role != "user":
            yield (
                "Please ensure that function call turn comes immediately after a user turn or "
                "after a function response turn."
            )
        role = content.get("role", "user")


def _signature_problems(contents):
    """Google Cloud's docs, "Thought signatures": Gemini 3 wants one on each reply's first call,
    since the user last spoke.
    """
    unsigned = False
    for content in contents:
        parts = content["parts"]
        if any(p.get("thoughtSignature", SIGNATURE) not in (SIGNATURE, UNSIGNED) for p in parts):
            yield "Corrupted thought signature."
        if content.get("role") == "user" and not _named(content, "functionResponse"):
            unsigned = False
        if calls := [part for part in parts if "functionCall" in part]:
            unsigned |= "thoughtSignature" not in calls[0]
    if unsigned:
        yield "Function call is missing a thought_signature in functionCall parts."

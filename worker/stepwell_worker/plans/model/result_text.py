"""A call's result as the text that a model reads: whole, cut short, or a page at a time."""

from typing import Literal, TypeAlias

from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

Ending: TypeAlias = Literal["success", "failed", "denied"]

MOST_CHARACTERS = 100_000
PAGE_CHARACTERS = 32_000
READER = "read_cut_result"
READER_DESCRIPTION = "Read more of a result that was cut short."
READER_SCHEMA = {
    "type": "object",
    "properties": {
        "step_id": {"type": "string", "description": "As the note on the result gives it."},
        "offset": {"type": "integer", "description": "The character to start at, from 0."},
    },
    "required": ["step_id", "offset"],
}
_DECLINED = (
    "This call needs a person's approval, and was declined. The tool did not fail, and no file has "
    "changed. Do not repeat the call as it is, or do the same by other means. Act on the reason, "
    "or say what is left undone."
)


def as_text(answer: JsonObject) -> JsonObject:
    """A tool's message with `text`, the `length` of the whole of that, and an `outcome`."""
    text, error = whole(answer), answer.get("error")
    is_denied = error and error["code"] == Code.APPROVAL_REJECTED
    return {
        "role": "tool",
        "stepId": answer["stepId"],
        "toolName": answer["toolName"],
        "text": text[:MOST_CHARACTERS],
        "length": len(text),
        "outcome": "denied" if is_denied else "failed" if error else "success",
    }


def whole(answer: JsonObject) -> str:
    error = answer.get("error")
    if error and error["code"] == Code.APPROVAL_REJECTED:
        return f"{_DECLINED}\nThe reason: {error['message']}"
    text = f"{error['code']}: {error['message']}" if error else _text(answer["result"])
    if (changed := answer.get("approvedArguments")) is not None:
        return f"[A person approved this call with other arguments: {_text(changed)}]\n{text}"
    return text


def is_cut(result: JsonObject) -> bool:
    return bool(len(result["text"]) < result["length"])


def shown(result: JsonObject) -> str:
    text: str = result["text"]
    if not is_cut(result):
        return text
    return f"{text}\n[Cut short. {_way_on(result['stepId'], len(text), result['length'])}]"


def reader_arguments(arguments: JsonObject) -> tuple[str, int]:
    step_id, offset = arguments.get("step_id"), str(arguments.get("offset") or 0)
    if not (isinstance(step_id, str) and offset.isdecimal() and len(offset) < 19):
        raise StepwellError(
            Code.TOOL_INVALID_ARGUMENTS,
            "Give `step_id` as the note on the result has it, and an `offset` of 0 or more.",
        )
    return step_id.strip(), int(offset)


def page(text: str, step_id: str, offset: int, size: int) -> str:
    end = offset + size
    if end >= len(text):
        return f"{text[offset:]}\n[The result ends here, at {len(text):,} characters.]"
    return f"{text[offset:end]}\n[{_way_on(step_id, end, len(text))}]"


def _way_on(step_id: str, offset: int, length: int) -> str:
    return (
        f"The result has {length:,} characters. For more, call {READER} with "
        f'step_id="{step_id}", offset={offset}.'
    )


def _text(result: Json) -> str:
    value = _without_bytes(result)
    return value if isinstance(value, str) and value.strip() else codec.dumps(value).decode()


def _without_bytes(value: Json) -> Json:
    if codec.is_tagged(value):
        return f"[{len(value['data'].rstrip('=')) * 3 // 4} bytes of binary data, not shown]"
    if isinstance(value, dict):
        return {key: _without_bytes(item) for key, item in value.items()}
    return [_without_bytes(item) for item in value] if isinstance(value, list) else value

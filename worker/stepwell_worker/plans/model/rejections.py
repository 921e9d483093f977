"""Keeping a model from asking a person again and again for what they have declined."""

from collections.abc import Iterator

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

TURNS = 5
"""How many of a run's turns may have a declined call."""


def of_same_call(call: JsonObject, own: list[JsonObject]) -> str | None:
    """Why an earlier turn's equal call was declined, unless some call has succeeded since.

    After that the model may have done what the person asked for, so they are asked again.
    """
    answered = list(_answered(own))
    present = sum(message["role"] == "assistant" for message in own)
    for turn, earlier, answer in reversed(answered):
        if "error" not in answer:
            break
        is_same = all(earlier[key] == call[key] for key in ("toolName", "arguments"))
        if is_same and turn < present and _is_rejection(answer):
            return str(answer["error"]["message"])
    return None


def check_count(own: list[JsonObject]) -> None:
    if len({turn for turn, _, answer in _answered(own) if _is_rejection(answer)}) >= TURNS:
        raise StepwellError(
            Code.APPROVAL_REJECTED,
            f"The model's calls were declined in {TURNS} turns, so it was stopped. Send the thread "
            "another message to go on.",
        )


def _answered(own: list[JsonObject]) -> Iterator[tuple[int, JsonObject, JsonObject]]:
    """Each call that has ended: its turn, counted from 1, the call and its answer."""
    turn, calls = 0, iter(list[JsonObject]())
    for message in own:
        if message["role"] == "assistant":
            turn, calls = turn + 1, iter(message["toolCalls"])
        else:
            yield turn, next(calls), message


def _is_rejection(answer: JsonObject) -> bool:
    return bool(answer.get("error", {}).get("code") == Code.APPROVAL_REJECTED)

"""How far a model run has come. It follows from the run's messages, one at a time."""

from dataclasses import dataclass, field, replace

import orjson

from stepwell_store.files.content import digest
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

DECLINED_TURNS = 5
"""How many of a run's turns may have a call that a person declines."""


@dataclass(frozen=True)
class Progress:
    turns: int = 0
    tokens: int = 0
    declined_turns: list[int] = field(default_factory=list)
    declined: dict[str, JsonObject] = field(default_factory=dict)
    """The `turn` and `reason` of each call that was declined since one last succeeded."""
    reply: JsonObject | None = None
    """The latest, of whose calls so many are `answered`."""
    answered: int = 0
    output: tuple[Json] | None = None
    """What the run completes with, once all those calls are answered."""

    def after(self, message: JsonObject) -> "Progress":
        native = message.get("native", {})
        match message["role"]:
            case "user":
                return Progress()
            case "compaction":
                return Progress(**message["progress"])
            case "tool":
                return self._after_answer(message, native)
        is_last = not (message["toolCalls"] or "misfit" in native)
        return replace(
            self,
            turns=self.turns + 1,
            tokens=self.tokens + native.get("tokens", 0),
            reply=message,
            answered=0,
            output=(native.get("output", message["content"]),) if is_last else None,
        )

    def _after_answer(self, answer: JsonObject, native: JsonObject) -> "Progress":
        assert self.reply
        declined, turns, error = self.declined, self.declined_turns, answer.get("error")
        if error is None:
            declined = {}  # The model may have done what the person asked for.
        elif error["code"] == Code.APPROVAL_REJECTED:
            key = _key(self.reply["toolCalls"][self.answered])
            declined = {key: {"turn": self.turns, "reason": error["message"]}} | declined
            turns = sorted({*turns, self.turns})
        return replace(
            self,
            declined=declined,
            declined_turns=turns,
            answered=self.answered + 1,
            output=(native["output"],) if "output" in native else self.output,
        )

    def to_json(self, more_tokens: int) -> JsonObject:
        """For a compaction's record, which is made only between turns."""
        return {
            "turns": self.turns,
            "tokens": self.tokens + more_tokens,
            "declined_turns": self.declined_turns,
            "declined": self.declined,
        }

    def next_call(self) -> JsonObject | None:
        """The first that has no result. Its `problem` says why it must not execute."""
        if self.reply is None or self.answered == len(self.reply["toolCalls"]):
            return None
        call: JsonObject = self.reply["toolCalls"][self.answered]
        return call | {"problem": self.reply["native"]["problems"][self.answered]}

    def earlier_rejection(self, call: JsonObject) -> str | None:
        """Why an earlier turn's equal call was declined, so that nobody is asked again."""
        earlier = self.declined.get(_key(call)) if self.declined else None
        return earlier["reason"] if earlier and earlier["turn"] < self.turns else None

    def check_limits(self, request: JsonObject, usual_turns: int) -> None:
        """Raises if the model may not be asked again."""
        if len(self.declined_turns) >= DECLINED_TURNS:
            raise StepwellError(
                Code.APPROVAL_REJECTED,
                f"The model's calls were declined in {DECLINED_TURNS} turns, so it was stopped. "
                "Send the thread another message to go on.",
            )
        misfit = self.reply and self.reply["native"].get("misfit")
        why = f" Its last answer did not fit `outputSchema`: {misfit}." if misfit else ""
        if self.turns >= (request.get("maxTurns") or usual_turns):
            advice = (
                "with a higher `maxTurns` if need be"
                if request.get("maxTurns")
                else "or raise model.max_turns_per_run and resume the run"
            )
            raise StepwellError(
                Code.MODEL_MAX_TURNS,
                f"The model had not finished after {self.turns} turns.{why} Send the thread "
                f"another message, {advice}.",
            )
        if (most := request.get("maxTokens")) and self.tokens >= most:
            raise StepwellError(
                Code.MODEL_BUDGET_EXCEEDED,
                f"The model had not finished after {self.tokens:,} tokens, and `maxTokens` is "
                f"{most:,}.{why} Send the thread another message to go on.",
            )


def _key(call: JsonObject) -> str:
    named = call["toolName"], call["arguments"]
    return digest(orjson.dumps(named, option=orjson.OPT_SORT_KEYS)).hex()

"""A window's messages, as any provider accepts them. Each is converted once."""

import threading
from collections.abc import Callable, Sequence

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code
from stepwell_worker.plans.model import attachments, native, outputs, provider, result_text
from stepwell_worker.plans.model.config import ModelConfig

_SUMMARY = (
    "[The conversation has been shortened. This is a summary of what was left out, which may "
    "include work already done on the latest request.]\n{}\n[End of the summary.]"
)
_NO_REPLY = "[The run ended without a reply.]"
_UNANSWERED = (
    f"{Code.TOOL_INTERRUPTED}: The run ended before this call had a result. It changed no file."
)


class History:
    def __init__(self, config: ModelConfig, summary: str) -> None:
        self.config = config
        self._summary = summary and _SUMMARY.format(summary)
        self._converted: list[ModelMessage] = []
        self._count = 0
        self._open_calls: list[ToolCallPart] = []
        self._lock = threading.Lock()  # An attempt that was given up may still be here.

    def up_to(
        self, messages: Sequence[JsonObject], read: Callable[[JsonObject], bytes]
    ) -> list[ModelMessage]:
        """`messages` begins with those of the last call, and its latest calls have results."""
        with self._lock:
            for message in messages[self._count :]:
                if message["role"] == "tool":
                    self._answer(result_text.shown(message), message["outcome"])
                elif message["role"] == "user":
                    self._ask(self._content(message, read))
                else:
                    self._reply(message)
                self._count += 1
            return list(self._converted)

    def _content(
        self, message: JsonObject, read: Callable[[JsonObject], bytes]
    ) -> str | list[UserContent]:
        files: list[UserContent] = []
        for file in attachments.of(message):
            kind = attachments.type_of(file)
            if provider.takes(self.config, kind):
                files += f"{file['path']}:", BinaryContent(read(file), media_type=kind)
            else:  # Another model was shown it.
                files.append(attachments.note(file))
        # One message, since some chat templates refuse two of the user's in a row.
        text = "\n\n".join(filter(None, (self._summary, message["content"])))
        self._summary = ""
        return [*files, text] if files else text

    def _ask(self, content: str | list[UserContent]) -> None:
        while self._open_calls:  # A cancelled run leaves them, and providers refuse that.
            self._answer(_UNANSWERED, "failed")
        if native.is_mistral(self.config) and self._ends_in_request():
            self._converted.append(ModelResponse([TextPart(_NO_REPLY)]))
        self._add(UserPromptPart(content))

    def _reply(self, message: JsonObject) -> None:
        if self._summary:
            self._ask(self._summary)
            self._summary = ""
        if message["toolCalls"] or message["content"].strip():
            response = native.to_response(message, self.config)
            self._converted.append(response)
            self._open_calls = response.tool_calls[::-1]
        if misfit := message["native"].get("misfit"):
            self._ask(outputs.complaint(misfit))

    def _answer(self, text: str, outcome: result_text.Ending) -> None:
        call = self._open_calls.pop()
        self._add(ToolReturnPart(call.tool_name, text, call.tool_call_id, outcome=outcome))

    def _add(self, part: UserPromptPart | ToolReturnPart) -> None:
        """Requests and responses alternate, also where a run ended with no reply."""
        if self._converted and isinstance(last := self._converted[-1], ModelRequest):
            self._converted[-1] = ModelRequest([*last.parts, part])
        else:
            self._converted.append(ModelRequest([part]))

    def _ends_in_request(self) -> bool:
        return bool(self._converted) and isinstance(self._converted[-1], ModelRequest)

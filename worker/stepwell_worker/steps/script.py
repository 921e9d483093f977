"""Runs whose steps were listed when they were submitted."""

from functools import partial
from typing import Any

from stepwell_store import codec, paths
from stepwell_store.codec import JsonObject
from stepwell_store.files import FileInfo
from stepwell_store.messages import Complete, Fail, Failure, Outcome, ReadScript, ScriptPage, Write
from stepwell_worker.context import Context
from stepwell_worker.registry import Registry
from stepwell_worker.steps.claim import HeldClaim
from stepwell_worker.steps.plan import Step, tool_outcome, tool_step
from stepwell_worker.view import View


class ScriptPlan:
    def __init__(self, claim: HeldClaim, registry: Registry, view: View) -> None:
        self._claim = claim
        self._registry = registry
        self._view = view
        self._length = claim.grant.length or 0
        self._number = claim.grant.step
        self._page = claim.grant.script
        self._listed: dict[int, JsonObject] = {}

    def current(self) -> Step | Complete:
        return self._step(self._number) if self._number <= self._length else Complete(None)

    def succeeded(self, value: Any, writes: list[Write]) -> Outcome:
        return tool_outcome(self._entry(self._number).get("toolName"), value, writes)

    def failed(self, error: Failure) -> Outcome:
        entry = self._entry(self._number)
        return Outcome(entry.get("toolName", entry["type"]), error=error)

    def after(self, outcome: Outcome) -> Step | Complete | Fail:
        if outcome.error and not self._entry(self._number).get("continueOnError"):
            return Fail(outcome.error)
        if self._number == self._length:
            return Complete(outcome.result)
        return self._step(self._number + 1)

    def advance(self, outcome: Outcome) -> None:
        self._listed.pop(self._number, None)
        self._number += 1

    def _entry(self, number: int) -> JsonObject:
        if number not in self._listed:
            page = self._page or self._claim.ask(
                ReadScript(self._claim.grant.run_id, number), ScriptPage
            )
            self._listed.update(enumerate(page.steps, page.first))
            self._page = None
        return self._listed[number]

    def _step(self, number: int) -> Step:
        entry = self._entry(number)
        if entry["type"] == "tool.call":
            return tool_step(self._registry, entry["toolName"], entry.get("arguments") or {})
        return Step(partial(self._write_files, entry["files"]))

    def _write_files(self, files: list[JsonObject], ctx: Context) -> JsonObject:
        self._view.prepare_writes(paths.normalize(file["path"]) for file in files)
        written = [
            ctx.artifacts.write(
                file["path"], codec.decode_content(file["content"]), file.get("mimeType")
            )
            for file in files
        ]
        return {"files": [_receipt(file) for file in written]}


def _receipt(file: FileInfo) -> JsonObject:
    return {
        "path": file.path,
        "version": file.version,
        "mimeType": file.mime_type,
        "sizeBytes": file.size_bytes,
        "contentHash": file.content_hash,
    }

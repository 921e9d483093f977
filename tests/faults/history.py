"""Replaying one run's events against its script and the tools' log."""

import json

from tests.support.steps import sha256


class Violation(Exception):
    """Its text starts with the promise that was broken."""


def require(holds, promise, detail):
    if not holds:
        raise Violation(f"{promise}: {detail}")


class History:
    """`executions` gives the log's entries by step ID."""

    def __init__(self, run_id, script, executions):
        self._run_id = run_id
        self._script = script
        self._executions = executions
        self._sequence = 0
        self._number = self._attempt = 1
        self.status = "queued"
        self.owed = []
        """The step, path and hash of the versions that must come next."""

    @property
    def _step_id(self):
        return f"{self._run_id}:{self._number}"

    def add(self, event):
        kind, payload = event["type"], event["payload"]
        self._sequence += 1
        require(event["sequence"] == self._sequence, "events in order", event)
        if self.status in ("completed", "failed", "cancelled"):
            require((self.status, kind) == ("failed", "run.resumed"), "an end is final", event)
        if kind == "artifact.file.written":
            self._written(payload)
            return
        require(not self.owed, "no missing version", self.owed)
        require(payload.get("stepId", self._step_id) == self._step_id, "one outcome", event)
        if kind == "tool.result":
            self._result(payload)
        elif kind == "step.retried":
            require(payload["attempt"] == self._attempt, "an attempt ends once", event)
            self._attempt += 1
        elif kind == "run.resumed":
            self.status, self._attempt = "queued", self._attempt + 1
        elif kind in ("run.completed", "run.failed", "run.cancelled"):
            self._end(kind.removeprefix("run."), event)

    def _entry(self):
        require(self._number <= len(self._script), "one outcome", f"{self._step_id} is no step")
        return self._script[self._number - 1]

    def _end(self, status, event):
        self.status = status
        if status == "completed":
            require(self._number == len(self._script) + 1, "one outcome", event)
        if status == "failed":
            code = event["payload"]["error"]["code"]
            require(code in ("stamp.refused", "step.worker_lost"), "no stray error", event)

    def _result(self, payload):
        error = payload.get("error")
        require(not error or error["code"] == "stamp.refused", "no stray error", payload)
        text = error["message"] if error else payload["result"]
        require(isinstance(text, str), "one outcome", payload)
        stamp, executions = json.loads(text), self._executions.get(self._step_id, [])
        require(stamp["step"] == self._step_id, "one outcome", payload)
        require(stamp["attempt"] == self._attempt, "nothing from a failed attempt", payload)
        require(any(e["id"] == stamp["id"] for e in executions), "one outcome", payload)
        if error and not self._entry().get("continueOnError"):
            return
        rivals = [e for e in executions if e["attempt"] >= self._attempt and e["id"] != stamp["id"]]
        require(not rivals, "no settled step executed again", rivals)
        self._settle({} if error else {"left.txt": text, "right.bin": text})

    def _written(self, payload):
        if not self.owed:
            entry = self._entry()
            require(entry["type"] == "artifact.write", "no doubled version", payload)
            self._settle({file["path"]: file["content"] for file in entry["files"]})
        found = (payload["stepId"], payload["path"], payload["contentHash"])
        require(found == self.owed.pop(0), "no doubled version", payload)
        if payload["path"] == "left.txt":
            count = json.loads(payload["content"])["count"]
            require(count == payload["version"], "no stale read", payload)

    def _settle(self, files):
        self.owed = [(self._step_id, path, sha256(text)) for path, text in files.items()]
        self._number, self._attempt = self._number + 1, 1

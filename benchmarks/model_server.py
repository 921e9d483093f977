"""The model of the `models` section, in a process of its own: the tests' server, as OpenAI.

It obeys a conversation's last message, and takes any other for a request to summarise.
"""

import resource
import sys
import threading
import time
from pathlib import Path
from typing import Any

from tests.support.providers import Provider, Reply

NOW = "<now>"
PIECE_SECONDS = 0.02
LONGEST_WAIT = 40


class Model(Provider):
    def __init__(self, context_tokens: int) -> None:
        super().__init__(keep=0)
        self.context_tokens, self.answer = context_tokens, self._answer
        self._waiting, self._released = 0, threading.Event()

    def outgoing(self, frame: str) -> str:
        if NOW in frame:
            time.sleep(PIECE_SECONDS)
        return frame.replace(NOW, f"{time.time():.6f}")

    def _answer(self, request: dict[str, Any]) -> Reply:
        last = request["messages"][-1]
        order, _, number = last["content"].rpartition(" ")
        if order == "Wait for":
            return Reply(str(self._wait_for(int(number))))
        if order == "Tell the time":
            time.sleep(0.3)  # For the reader to connect.
            return Reply(pieces=[f"{NOW} "] * int(number))
        if last["role"] == "tool" and number == "0":
            return Reply(f"Done after {len(request['messages'])}")
        if last["role"] == "tool" or order == "Count down from":
            return Reply(calls=[("count_down", {"number": int(number)})])
        return Reply("We have been counting down, and nothing went wrong.")

    def _wait_for(self, count: int) -> int:
        """How many requests were waiting when the first was answered."""
        with self.lock:
            self._waiting += not self._released.is_set()
            if self._waiting >= count:
                self._released.set()
        self._released.wait(LONGEST_WAIT)
        self._released.set()
        return self._waiting


if __name__ == "__main__":
    context_tokens, connections, url_file = sys.argv[1:]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, int(connections) + 100), hard))
    model = Model(int(context_tokens))
    Path(url_file).write_text(model.base_url("openai") + "\n")
    threading.Event().wait()

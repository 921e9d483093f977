"""Model runs in threads that outgrow a small context, and the promises about turns and tokens."""

import itertools
import random
import uuid
from collections import Counter

from tests.faults.history import require
from tests.faults.workload import Workload
from tests.support.api import body
from tests.support.consumers import feed
from tests.support.providers import Reply
from tests.support.steps import file, write_all
from tests.support.store import tokens

_CONTEXT_TOKENS = 4000
_NOTES = "".join(f"Note {n}: nothing to report today.\n" for n in range(150))
_CHARGED = ("model.response", "conversation.compacted")


class Conversations(Workload):
    """Each reply reports another number of cached tokens, which tells where it was counted."""

    def __init__(self, api, seed, provider):
        super().__init__(api, seed)
        self.done = Counter()
        self._provider = provider
        self._numbers = itertools.count(1)
        provider.answer, provider.context_tokens = self._reply, _CONTEXT_TOKENS
        for thread in self.threads:
            api.run(write_all([file("notes.txt", _NOTES)]), threadId=thread)

    def start(self):
        for thread in self.threads:
            self.repeat(lambda thread=thread: self._converse(thread), pause=0.05)

    def _reply(self, request):
        number = next(self._numbers)
        goes_on = request.get("tools") and random.Random(f"{self._seed}/{number}").random() < 0.6
        calls = [("read_file", {"path": "notes.txt"})] if goes_on else []
        return Reply(f"Reply {number}." + " And so on." * 100, calls, cached=(number, 0))

    def _converse(self, thread):
        request = {"message": "Go on.", "threadId": thread, "idempotencyKey": uuid.uuid4().hex}
        run_id = body(self.insist("POST", "/v1/runs", json=request), 202)["runId"]
        self.keys[run_id] = request["idempotencyKey"]
        self.in_flight.add(run_id)
        run = self.wait(run_id)
        self.in_flight.discard(run_id)
        code = run["error"] and run["error"]["code"]
        require(code in (None, "step.worker_lost"), "no stray error", run)
        for event in body(self.insist("GET", f"/v1/runs/{run_id}/events")):
            if event["type"] == "model.response":
                self.done["turns"] += 1
            elif event["type"] == "conversation.compacted":
                if event["payload"]["summarisedMessages"]:
                    self.done["summaries"] += 1
                if event["payload"]["cutResults"]:
                    self.done["cuts of results"] += 1

    def check_at_rest(self, cluster):
        refusals = self._provider.refusals
        require(not refusals, "a call stays with its result", refusals)
        charged = [event for event in feed(self.api) if event["type"] in _CHARGED]
        steps = Counter(event["payload"]["stepId"] for event in charged)
        require(set(steps.values()) == {1}, "one outcome", steps.most_common(1))
        replies = Counter(filter(None, (_sum([event])["cacheReadTokens"] for event in charged)))
        require(set(replies.values()) == {1}, "a reply is recorded once", replies.most_common(1))
        for run_id in self.keys:
            shown = self.api.current({"runId": run_id})["usage"]
            spent = _sum([event for event in charged if event["runId"] == run_id])
            require(shown == spent, "tokens count once", (run_id, shown, spent))
        self._check_bills(charged)
        for thread in self.threads:
            self._check_messages(thread, charged)
        verify = cluster.command("verify", "verify", "--db", cluster.db)
        require(verify.wait() == 0, "the store verifies", verify.log)

    def _check_bills(self, charged):
        bills = body(self.api.get("/v1/usage"))["usage"]
        answered = [event for event in charged if _sum([event])["cacheReadTokens"]]
        billed = Counter(bill["tenant"] for bill in bills)
        tenants = Counter({event.get("tenant") for event in answered})
        require(billed == tenants, "tokens count once", (billed, tenants))
        for bill in bills:
            own = [event for event in charged if event.get("tenant") == bill["tenant"]]
            spent = _sum(own) | {"requests": sum(event in answered for event in own)}
            require(bill.items() >= spent.items(), "tokens count once", (bill, spent))

    def _check_messages(self, thread, charged):
        messages = body(self.api.get(f"/v1/threads/{thread}/messages"))["messages"]
        shown = [each["content"] for each in messages if each["role"] == "assistant"]
        turns = [e for e in charged if (e["threadId"], e["type"]) == (thread, "model.response")]
        said = [event["payload"]["content"] for event in turns]
        require(shown == said, "the conversation stays whole", thread)


def _sum(events):
    return {key: sum(event["payload"]["usage"][key] for event in events) for key in tokens()}

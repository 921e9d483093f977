"""A thread never outgrows its model."""

import json
import random
import re
from itertools import count, pairwise

import pytest

import stepwell
from stepwell import tool
from stepwell_store.protocol.messages import Conversation
from stepwell_worker.plans.model import compaction, result_text
from stepwell_worker.plans.model.window import Window, tokens_in, tokens_of
from stepwell_worker.steps.claim import HeldClaim
from tests.support.providers import ALL_PROVIDERS, NAMES, Fault, Provider, Reply

CONTEXT = 8000


def text_of(seed, size):
    return "".join(f"{seed}:{n:06} " for n in range(size // 8))[:size]


@tool
def fetch(seed: int, size: int) -> str:
    return text_of(seed, size)


@pytest.fixture(scope="module")
def small():
    with Provider() as server:
        server.context_tokens = CONTEXT
        yield server


@pytest.fixture(scope="module")
def client(tmp_path_factory, small):
    """Each provider twice: with its context declared, and as `<provider>-untold` without."""
    project, tables = tmp_path_factory.mktemp("compaction"), []
    for provider in ALL_PROVIDERS:
        table = small.settings(provider, "max_turns_per_run = 5000\n").removeprefix("[model]")
        tables += f"[models.{provider}]{table}context_tokens = {CONTEXT}"
        tables += f"\n[models.{provider}-untold]{table}"
    (project / "stepwell.toml").write_text("".join(tables))
    with stepwell.local(project, tools=[fetch]) as client:
        yield client


class Talk:
    """`replies` go to requests for a turn. A request for a summary gets `summary`."""

    def __init__(self, client, server, model):
        self.client, self.server, self.model = client, server, model
        self.thread = client.threads.create().id
        self.summary = lambda: Reply("So far, all is well.")

    def say(self, *replies, message="Go on.", **fields):
        waiting, self.turns, self.summaries = iter(replies), [], []

        def answer(request):
            if "Summarise this record" in json.dumps(request):
                self.summaries.append(request)
                return self.summary()
            self.turns.append(request)
            reply = next(waiting)
            return reply(json.dumps(request)) if callable(reply) else reply

        self.server.will()
        self.server.answer = answer
        self.run = self.client.runs.create(
            message=message, thread_id=self.thread, model=self.model, tools=["fetch"], **fields
        )
        run = self.client.runs.wait(self.run.id)
        assert self.server.refusals == []
        return run

    def payloads(self, kind):
        return [e.payload for e in self.client.runs.events(self.run.id) if e.type == kind]

    @property
    def too_long(self):
        return len(self.server.requests) - len(self.turns) - len(self.summaries)


@pytest.fixture
def talk(client, small):
    return lambda model="openai": Talk(client, small, model)


def fetching(*sizes, seeds=None):
    return Reply(calls=[("fetch", {"seed": next(seeds or count()), "size": n}) for n in sizes])


def reading_on(sent):
    step, offset = re.findall(r'step_id=\\"([^\\]+)\\", offset=(\d+)', sent)[-1]
    return Reply(calls=[(result_text.READER, {"step_id": step, "offset": int(offset)})])


@pytest.mark.parametrize("model", [*ALL_PROVIDERS, "openai-untold", "anthropic-untold"])
def test_six_huge_results_leave_a_thread_usable(talk, model):
    talk = talk(model)
    assert talk.say(fetching(*[91_000] * 6), Reply("Read.")).output == "Read."
    assert json.dumps(talk.turns[-1]).count("91,000 characters") == 6
    assert {each["cutResults"] for each in talk.payloads("conversation.compacted")} == {6}
    assert (talk.too_long > 0, talk.summaries) == (model.endswith("untold"), [])
    assert talk.say(Reply("Still here.")).output == "Still here."
    messages = list(talk.client.threads.messages(talk.thread))
    assert [len(each.result) for each in messages if each.role == "tool"] == [91_000] * 6
    assert len(messages) == 11


def test_a_cut_result_is_read_whole_in_pages_also_from_a_fork(talk, client):
    talk = talk()
    run = talk.say(fetching(40_000), Reply("Later."))
    start = talk.turns[-1]["messages"][-1]["content"].partition("\n[Cut short")[0]
    talk.thread = client.threads.fork(run.id).id

    def go_on(sent):
        return Reply("Done.") if "The result ends here" in sent else reading_on(sent)

    assert talk.say(*[go_on] * 20).output == "Done."
    pages = [each["result"].rpartition("\n[")[0] for each in talk.payloads("tool.result")]
    assert len(pages) > 3 and start + "".join(pages) == text_of(0, 40_000)


def test_another_thread_s_result_cannot_be_read(talk):
    first, second = talk(), talk()
    theirs = f"{first.say(fetching(10), Reply('Done.')).id}:2"
    calls = [{"step_id": theirs, "offset": 0}, {"step_id": "", "offset": 0}, {"offset": -1}]
    reading = Reply(calls=[(result_text.READER, each) for each in calls])
    second.say(fetching(50_000), reading, Reply("Done."))
    codes = [each["error"]["code"] for each in second.payloads("tool.result")[1:]]
    assert codes == ["tool.invalid_arguments"] * 3


@pytest.mark.parametrize("model", ["openai", "anthropic-untold"])
def test_a_long_run_is_summarised_and_its_prefix_is_steady_in_between(talk, model):
    talk, turns = talk(model), 120
    run = talk.say(*[fetching(150)] * turns, Reply("Done."), message="Count the sheep.")
    assert run.output == "Done.", run
    compactions = talk.payloads("conversation.compacted")
    assert 0 < len(talk.summaries) <= len(compactions) < turns / 15
    assert all(each["tokensAfter"] < each["tokensBefore"] * 0.7 for each in compactions)
    assert talk.too_long == (len(compactions) if model.endswith("untold") else 0)
    sent = [
        re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(each["messages"]))[:-1]
        for each in talk.turns
    ]
    assert sum(not new.startswith(old) for old, new in pairwise(sent)) == len(compactions)
    assert all("Count the sheep." in each for each in sent) and "all is well" in sent[-1]
    counted = [*talk.payloads("model.response"), *compactions]
    assert run.usage.input_tokens == sum(each["usage"]["inputTokens"] for each in counted)
    assert {each["model"] for each in counted} == {NAMES[model.removesuffix("-untold")]}


def test_a_reply_that_runs_into_the_context_s_end_is_asked_for_again(talk):
    talk = talk("openai-untold")
    talk.say(fetching(20_000), Reply("Read."))
    run = talk.say(Reply("The sky is", ending="length", usage=(7990, 10)), Reply("Blue."))
    assert (run.output, len(talk.payloads("conversation.compacted"))) == ("Blue.", 1)
    endless = Reply("On and on", ending="length", usage=(3000, 4096))
    assert (talk.say(endless).error.code, len(talk.turns)) == ("model.failed", 1)


def test_limits_hold_across_compactions(talk):
    talk = talk()
    run = talk.say(*[fetching(20_000)] * 9, max_turns=5)
    assert (run.error.code, len(talk.turns)) == ("model.max_turns", 5)
    assert talk.payloads("conversation.compacted")


@pytest.mark.parametrize("model", ["openai", "openai-untold"])
@pytest.mark.parametrize("size", [36_000, 400_000])
def test_a_message_that_cannot_fit_fails_only_its_own_run(talk, model, size):
    talk = talk(model)
    talk.say(Reply("Noted."), message="The password is swordfish.")
    run = talk.say(message=text_of(1, size))
    assert run.error.code == "model.context_exceeded"
    assert (talk.payloads("conversation.compacted"), run.usage.input_tokens) == ([], 0)
    assert talk.say(Reply("Swordfish."), message="What was it?").output == "Swordfish."
    assert "The password is swordfish." in json.dumps(talk.turns[0])


@pytest.mark.parametrize("model", ["openai", "openai-untold"])
@pytest.mark.parametrize("field", ["instructions", "output_schema"])
def test_a_run_s_own_fields_that_cannot_fit_cost_the_thread_nothing(talk, model, field):
    talk, text = talk(model), text_of(1, 36_000)
    talk.say(Reply(text_of(2, 3000)))
    run = talk.say(**{field: text if field == "instructions" else {"description": text}})
    assert run.error.code == "model.context_exceeded"
    assert talk.payloads("conversation.compacted") == []


@pytest.mark.parametrize(("model", "compactions"), [("openai", 0), ("openai-untold", 1)])
def test_an_attachment_that_cannot_fit_does_not_wear_the_thread_away(talk, model, compactions):
    talk = talk(model)
    for n in range(4):
        talk.say(Reply(text_of(n, 1500)))
    talk.client.threads.workspace(talk.thread).write("book.pdf", b"%PDF-1.4\n" + b"\xff" * 40_000)
    assert talk.say(attachments=["book.pdf"]).error.code == "model.context_exceeded"
    assert len(talk.payloads("conversation.compacted")) == compactions
    assert talk.say(Reply("Fine.")).output == "Fine."
    assert text_of(3, 1500) in json.dumps(talk.turns[0])


def test_reasoning_counts_towards_the_memory_of_a_kept_window():
    window, parts = Window(), [{"content": "a" * 50_000}, {"signature": "b" * 50_000}]
    native = {"parts": parts, "providerDetails": "c" * 50_000}
    window.add({"role": "assistant", "content": "Yes.", "toolCalls": [], "native": native})
    assert window.memory > 150_000


@pytest.mark.parametrize(
    "summary",
    [Reply(), Reply(ending="refusal"), Reply("Endless. " * 9000), Fault(400, "Flagged.")],
    ids=range(4),
)
def test_a_useless_summary_does_not_end_the_thread(talk, summary):
    talk = talk()
    talk.summary = lambda: summary
    for n in range(5):
        assert talk.say(Reply(text_of(n, 7000))).status == "completed"
    assert (len(talk.summaries), talk.too_long) == (1, 0)


def test_excerpts_stand_in_for_a_summary_that_always_goes_astray(talk):
    talk = talk()
    talk.summary = lambda: Reply("Again and again", finish="repetition")
    for n in range(5):
        assert talk.say(Reply(text_of(n, 7000))).status == "completed"
    assert (len(talk.summaries), "Again and" in json.dumps(talk.turns[0])) == (4, False)


def test_a_summary_that_breaks_off_is_asked_for_again(talk):
    talk = talk()
    answers = [Fault(429, headers={"Retry-After": "0"}), Reply("Half a", breaks="closed")]
    talk.summary = lambda: answers.pop(0) if answers else Reply("A whole summary.")
    for n in range(5):
        assert talk.say(Reply(text_of(n, 7000))).status == "completed"
    sent = json.dumps(talk.turns[0])
    assert (len(talk.summaries), "A whole summary." in sent, "Half a" in sent) == (3, True, False)


def test_a_worker_reads_each_message_once_and_a_new_one_sends_the_same(
    small, tmp_path, monkeypatch
):
    read, ask = [], HeldClaim.ask

    def counting(claim, query, wanted):
        answer = ask(claim, query, wanted)
        read.extend(answer.messages if isinstance(answer, Conversation) else ())
        return answer

    monkeypatch.setattr(HeldClaim, "ask", counting)
    settings = small.settings("openai", f"context_tokens = {CONTEXT}")
    (tmp_path / "stepwell.toml").write_text(settings)
    with stepwell.local(tmp_path, tools=[fetch]) as client:
        talk = Talk(client, small, None)
        for n in range(6):
            talk.say(Fault(503, headers={"Retry-After": "0"}), fetching(9000), Reply(str(n)))
        assert [each["role"] for each in read] == ["user"] * 6
        fork = client.threads.fork(talk.run.id).id
        talk.say(Reply("Done."))
        kept = talk.turns
    read.clear()
    with stepwell.local(tmp_path, tools=[fetch]) as talk.client:
        talk.thread = fork
        talk.say(Reply("Done."))
    assert (talk.turns, read[0]["role"]) == (kept, "compaction")


@pytest.mark.parametrize("seed", range(40))
def test_any_window_is_shortened_to_its_budget_with_each_call_s_result(seed):
    rng, window, steps = random.Random(seed), Window(), count()

    def words():
        return rng.choice("aé語😀") * int(10 ** rng.uniform(0, 4.5))

    for _ in range(rng.randint(1, 6)):
        window.add({"role": "user", "content": (asked := words())})
        for _ in range(rng.randint(0, 8)):
            calls = [{"id": "c", "toolName": "t", "arguments": {}}] * rng.choice([1, 1, 2, 30])
            window.add({"role": "assistant", "content": words(), "toolCalls": calls, "native": {}})
            for _ in calls:
                step = f"run:{next(steps)}"
                window.add({"role": "tool", "toolName": "t", "stepId": step, "result": words()})
    budget = int(10 ** rng.uniform(2, 5))
    plan = compaction.shorten("", window.messages, budget)
    assert plan.tokens <= budget + tokens_of(window.asked)
    assert [each for each in plan.kept if each["role"] == "user"][-1]["content"] == asked
    roles = "".join(f"{m['role'][0]}{'c' * len(m.get('toolCalls', ()))}" for m in plan.kept)
    blocks = re.findall(r"u|a(c+)(t+)", roles)
    assert re.fullmatch(r"(u|ac+t+)+", roles) and all(len(c) == len(t) for c, t in blocks)
    assert tokens_in(compaction.transcript(words(), plan.dropped, budget)) <= budget + 1

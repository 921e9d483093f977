"""What a model's turn costs, how many can wait at once, and how soon its text is read."""

import shutil
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from benchmarks import product
from benchmarks import workload as work
from benchmarks.costs import Store
from benchmarks.figures import Figure
from benchmarks.load import NAMES
from benchmarks.product import Stepwell
from benchmarks.sizes import Sizes
from benchmarks.workload import require
from stepwell import Client
from stepwell_store.protocol import messages as m

MODEL = "gpt-4.1"
TARGET = "at most", 1.5
ROOMY, TIGHT = 10**9, 8000
"""Contexts, in tokens."""
SHORT_RUN, LATE_RUN = 10, 3
"""Turns."""
TOKENS = "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"
PLAIN, STREAMING = "a plain agent", "a plain agent that streams"


def models(sizes: Sizes) -> Iterator[Figure]:
    plain = yield from _short_turns(sizes)
    with product.scratch() as folder:
        thread = _seed(db := folder / "seed.db", sizes.turns)
        yield from _late_turns(sizes, shutil.copy(db, folder / "copy.db"), thread)
        yield _compacted_turns(sizes, db, thread, plain)
    for mode in NAMES:
        yield from _waiting(mode, sizes.model_runs)
    for mode in NAMES:
        yield _deltas(mode, sizes)


def _short_turns(sizes: Sizes) -> Generator[Figure, None, list[float]]:
    """Returns the plain agent's samples."""
    from benchmarks.plain_agent import plain_agent

    runs = max(sizes.samples // 20, 1)

    def ours() -> float:
        return _our_turns(app, SHORT_RUN, [None] * runs, SHORT_RUN)

    def theirs(streams: bool) -> float:
        return _plain_turns(agent, SHORT_RUN, [[] for _ in range(runs)], streams)

    for mode, where in NAMES.items():
        with _serving(mode) as (app, url), plain_agent(MODEL, url) as agent:
            costs, plain, streamed = _in_turn(sizes, ours, theirs)
        name = f"a turn of a short conversation, {where}"
        yield Figure(name, "ms", costs, TARGET, PLAIN, plain)
        yield Figure(name, "ms", costs, None, STREAMING, streamed)
    return plain


def _late_turns(sizes: Sizes, db: Path, thread: str) -> Iterator[Figure]:
    from benchmarks.plain_agent import history_of, plain_agent

    histories = {streams: history_of(sizes.turns) for streams in (False, True)}

    def ours() -> float:
        return _our_turns(app, LATE_RUN, [thread], sizes.turns + LATE_RUN)

    def theirs(streams: bool) -> float:
        return _plain_turns(agent, LATE_RUN, [histories[streams]], streams)

    with _serving("embedded", "--db", db) as (app, url), plain_agent(MODEL, url) as agent:
        costs, plain, streamed = _in_turn(sizes, ours, theirs)
    name = f"turn {sizes.turns:,} of a thread"
    yield Figure(name, "ms", costs, TARGET, PLAIN, plain)
    yield Figure(name, "ms", costs, None, STREAMING, streamed)


def _compacted_turns(sizes: Sizes, db: Path, thread: str, plain: list[float]) -> Figure:
    with _serving("embedded", "--db", db, context_tokens=TIGHT) as (app, _):
        _our_turns(app, LATE_RUN, [thread], 0)
        costs = [_our_turns(app, sizes.samples * 2, [thread], 0) for _ in range(sizes.rounds)]
    name = f"turn {sizes.turns:,} under `context_tokens = {TIGHT}`"
    return Figure(name, "ms", costs, None, "a plain agent's short turn", plain)


def _in_turn(
    sizes: Sizes, ours: Callable[[], float], theirs: Callable[[bool], float]
) -> list[list[float]]:
    sides = ours, partial(theirs, False), partial(theirs, True)
    return work.in_turn(sizes.rounds, lambda side: side(), *sides)


def _our_turns(app: Stepwell, turns: int, threads: list[Any], carried: int) -> float:
    """Milliseconds of processor a turn, with a run for each thread.

    A run's last request must have had at least `carried` turns.
    """
    started = app.processor_seconds()
    outputs = [_say(app, f"Count down from {turns}", thread) for thread in threads]
    seconds = app.processor_seconds() - started
    for output in outputs:
        _check(output, carried)
    return seconds * 1000 / turns / len(threads)


def _plain_turns(agent: Any, turns: int, histories: list[Any], streams: bool) -> float:
    total = 0.0
    for history in histories:
        carried = len(history) // 2 + turns
        output, seconds = agent.run(f"Count down from {turns}", history, streams)
        _check(output, carried)
        total += seconds
    return total * 1000 / turns / len(histories)


def _check(output: str, carried: int) -> None:
    """The model's last word is how many messages it was sent."""
    words, _, messages = output.rpartition(" ")
    require(words == "Done after" and int(messages) > 2 * carried, f"the output {output!r}")


def _seed(db: Path, turns: int) -> str:
    """A thread of that many turns. Taking them would cost the square of their number."""
    native = {"model": f"openai:{MODEL}", "providerName": "openai"}
    with Store(db) as store:
        thread, run, steps = store.thread(), "seed", count(1)
        request = {"message": f"Count down from {turns}", "threadId": thread}
        store.send(m.Submit([m.Submission(run, request)]))
        store.send(m.Claim(run, m.DEFAULT_QUEUE))
        store.send(m.WriteEvent(m.step_id(run, 1), 1, run, None, m.Begin()))

        def settle(outcome: m.Outcome, then: m.Begin | m.Complete) -> None:
            store.send(m.WriteEvent(m.step_id(run, next(steps)), 1, run, outcome, then))

        def reply(text: str, calls: list[Any]) -> m.Outcome:
            part = {"part_kind": "tool-call"} if calls else {"part_kind": "text", "content": text}
            kept = native | {"parts": [part], "problems": [None] * len(calls)}
            said = {"content": text, "toolCalls": calls}
            usage = dict.fromkeys(TOKENS, 0)
            response = said | {"usage": usage, "finishReason": "stop", "model": MODEL}
            message = said | {"role": "assistant", "native": kept}
            return m.Outcome(response=response, message=message)

        for n in range(turns, 0, -1):
            call = {"id": f"old_{n}", "toolName": "count_down", "arguments": {"number": n}}
            settle(reply("", [call]), m.Begin("count_down", call["arguments"]))
            result = {"role": "tool", "toolCallId": call["id"], "toolName": "count_down"}
            settle(m.Outcome("count_down", n - 1, message=result | {"result": n - 1}), m.Begin())
        settle(reply("Done", []), m.Complete("Done"))
    return thread


def _waiting(mode: str, runs: int) -> Iterator[Figure]:
    with _serving(mode, "--concurrency", runs, connections=runs) as (app, _):
        _say(app, "Count down from 1")
        started = time.perf_counter()
        ids = work.submit(app, [_request(f"Wait for {runs}")] * runs)
        work.drain(app, ids[-1])
        seconds, peak = time.perf_counter() - started, app.peak_memory() / 1e6
        at_once = min(int(work.wait(app, run_id)["output"]) for run_id in ids)
    name = f"model runs waiting at once in one worker, {NAMES[mode]}"
    yield Figure(name, "runs", [at_once], ("at least", runs))
    yield Figure("their time", "s", [seconds])
    yield Figure("their peak memory", "MB", [peak])


def _deltas(mode: str, sizes: Sizes) -> Figure:
    delays: list[float] = []
    with _serving(mode) as (app, _), Client(str(app.base_url), token="") as client:
        _say(app, "Count down from 1")
        run = client.runs.create(message=f"Tell the time {sizes.samples}")
        text = ""
        for event in client.runs.events(run.id, deltas=True):
            if event.type == "delta":
                now, piece = time.time(), event.payload["text"]
                delays += [(now - float(sent)) * 1000 for sent in piece.split()]
                text += piece
        output = work.wait(app, run.id)["output"]
    # The last pieces may give way to `model.response`.
    require(output.startswith(text.strip()) and len(delays) > sizes.samples / 2, "the live text")
    return Figure(f"from a model's text to its reader, {NAMES[mode]}", "ms", delays, ("under", 50))


@contextmanager
def _serving(
    mode: str, *flags: object, context_tokens: int = ROOMY, connections: int = 1
) -> Iterator[tuple[Stepwell, str]]:
    """A Stepwell, and the URL of its model."""
    with product.scratch() as folder:
        (url_file := folder / "url").touch()
        command = [sys.executable, "-m", "benchmarks.model_server"]
        command += [context_tokens, connections, url_file]
        with product.process(command, folder, variables={"PYTHONPATH": str(product.HERE.parent)}):
            product.await_start(lambda: url_file.read_text().endswith("\n"), folder)
            url = url_file.read_text().strip()
            project = shutil.copytree(product.HERE / "model_project", folder / "project")
            (project / "stepwell.toml").write_text(
                f'[model]\nprovider = "openai"\nname = "{MODEL}"\nbase_url = "{url}"\n'
                f"context_tokens = {context_tokens}\nmax_turns_per_run = 100_000\n"
            )
            key = {"OPENAI_API_KEY": "none"}
            with product.running(mode, *flags, variables=key, project=project) as app:
                yield app, url


def _request(message: str, thread: str | None = None) -> dict[str, Any]:
    return {"message": message, "threadId": thread, "tools": ["count_down"]}


def _say(app: Stepwell, message: str, thread: str | None = None) -> str:
    return work.wait(app, app.create("/v1/runs", **_request(message, thread))["runId"])["output"]

"""What awkward requests cost, at a quarter of their size and at all of it.

Each has a new embedded server. Its processor time and peak memory include start-up, which the
first row shows alone. Where cost is in proportion, the second size adds four times the first.
"""

import json
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

from benchmarks.product import running

MIB = 2**20


def _writes(paths: list[str], content: str = "") -> object:
    return {"type": "artifact.write", "files": [{"path": p, "content": content} for p in paths]}


def _passing(value: object) -> object:
    """The arguments travel through every layer before the tool is found to be missing."""
    return {"script": [{"type": "tool.call", "toolName": "absent", "arguments": {"a": value}}]}


CASES: dict[str, Callable[[int], object]] = {
    "next to nothing": lambda _: _passing(0),
    "large files": lambda n: {
        "script": [_writes([f"{i}"], f"{i:x}" * 1_000_000) for i in range(4 * n)]
    },
    "steps": lambda n: {"script": [_writes([f"{i}"]) for i in range(2500 * n)]},
    "paths 500 deep": lambda n: {
        "script": [_writes([f"{s}-{i}/{'a/' * 500}f" for i in range(1000)]) for s in range(n)]
    },
    "short strings": lambda n: _passing(["ab" * 15] * 124_000 * n),
    "empty lists": lambda n: _passing([[]] * 124_000 * n),
    "too many values": lambda n: _passing([[]] * 1_390_000 * n),
    "unknown fields": lambda n: dict.fromkeys(range(124_000 * n), 0),
    "far too long": lambda n: _passing("x" * 64 * MIB * n),
}


def measure(name: str, quarters: int) -> str:
    """Runs in a process of its own, whose only child is the server."""
    with running("embedded") as http:
        body = json.dumps(CASES[name](quarters), separators=(",", ":")).encode()
        start = time.monotonic()
        pieces = (body[at : at + MIB] for at in range(0, len(body), MIB))
        headers = {"Content-Type": "application/json"}
        answer = http.post("/v1/runs", content=pieces, headers=headers).json()
        while answer.get("status") in ("queued", "running"):
            answer = http.get(f"/v1/runs/{answer['runId']}", params={"wait": 60}).json()
        seconds = time.monotonic() - start
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss / (MIB if sys.platform == "darwin" else 1024)
    outcome = answer["error"]["code"] if answer["error"] else answer["status"]
    return (
        f"| {name} | {len(body) / MIB:.1f} | {outcome} | {seconds:.1f} "
        f"| {used.ru_utime + used.ru_stime:.1f} | {peak:.0f} |"
    )


def main() -> None:
    print("| request | MiB | outcome | seconds | processor seconds | peak MiB |")
    print("|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in sys.argv[1:] or CASES:
            for quarters in (1,) if name == "next to nothing" else (1, 4):
                print(pool.submit(measure, name, quarters).result(), flush=True)


if __name__ == "__main__":
    main()

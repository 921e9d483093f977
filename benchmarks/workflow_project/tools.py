"""The benchmark's workflows and its tool with a rate, apart since the release has neither."""

import hashlib
import time

from stepwell import Context, Workflow, tool, workflow


@tool
def produce(ctx: Context, path: str, seed: str, size: int) -> dict[str, int]:
    """Write `size` bytes that no other seed gives, and that do not compress."""
    receipt = ctx.artifacts.write(path, hashlib.shake_128(seed.encode()).digest(size))
    return {"sizeBytes": receipt.size_bytes}


@tool
def produce_many(ctx: Context, first: int, count: int, seed: str, size: int) -> None:
    """Write the files numbered from `first`."""
    for number in range(first, first + count):
        produce(ctx, f"{number}.bin", f"{seed}/{number}", size)


@tool
def sign(ctx: Context, path: str) -> str:
    """Write a file's hash beside it."""
    digest = hashlib.sha256(ctx.artifacts.read(path).data).hexdigest()
    ctx.artifacts.write(f"{path}.sha256", digest)
    return digest


@tool
def successor(number: int) -> int:
    """Do next to nothing."""
    return number + 1


@workflow
async def produce_all(wf: Workflow, name: str, steps: int, size: int) -> dict[str, int]:
    for n in range(steps):
        result = await wf.call(produce, path=f"{n}.bin", seed=f"{name}/{n}", size=size)
    return result


@workflow
async def sign_all(wf: Workflow, files: int) -> list[str]:
    return await wf.map(sign, [{"path": f"{n}.bin"} for n in range(files)])


@workflow
async def listen(wf: Workflow) -> object:
    return await wf.receive("go")


@workflow
async def doze(wf: Workflow, times: int) -> int:
    for _ in range(times):
        await wf.sleep(0.001)
    return times


@workflow
async def count(wf: Workflow, steps: int) -> dict[str, float]:
    """It reads the real clock, to say how long its last execution took to reach the wait."""
    started, number = time.perf_counter(), 0
    for _ in range(steps):
        number = await wf.call(successor, number=number)
    seconds = time.perf_counter() - started
    await wf.receive("go")
    return {"number": number, "seconds": seconds}


@tool(rate="5/s")
def paced() -> float:
    return time.monotonic()

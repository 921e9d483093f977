import asyncio

import httpcore
import pytest

import stepwell
from stepwell import StepwellError, Workflow, workflow


@workflow
async def relay(wf: Workflow, n: int) -> list[int]:
    return [n, await wf.receive("go")]


def test_hundreds_of_waits_share_no_large_pool_and_leave_none_behind(tmp_path, monkeypatch):
    """A pool's work for each request grows with its connections, so a large one takes minutes."""
    sizes, send = {}, httpcore.AsyncConnectionPool.handle_async_request

    async def counted(pool, request):
        sizes[pool] = max(sizes.get(pool, 0), len(pool.connections))
        return await send(pool, request)

    monkeypatch.setattr(httpcore.AsyncConnectionPool, "handle_async_request", counted)

    async def main(client):
        async with client:
            runs = await client.runs.create_batch(
                {"workflow": relay, "arguments": {"n": n}} for n in range(200)
            )
            waits = [asyncio.create_task(client.runs.wait(run.id)) for run in runs]
            await asyncio.gather(*(client.runs.signal(run.id, "go", 7) for run in runs))
            ended = await asyncio.gather(*waits)
            assert [run.result() for run in ended] == [[n, 7] for n in range(200)]
            assert max(sizes.values()) <= 32
            assert sum(len(pool.connections) for pool in sizes) <= 32

    with stepwell.local(tmp_path, tools=[relay]) as client:
        asyncio.run(main(client.as_async()))


def test_closing_ends_every_wait(tmp_path):
    async def main(client):
        run = await client.runs.create(workflow=relay, arguments={"n": 1})
        waits = [asyncio.create_task(client.runs.wait(run.id, 1)) for _ in range(80)]
        await client.runs.get(run.id)
        await client.close()
        for wait in waits:
            with pytest.raises(StepwellError, match=r"client\.(closed|timeout)"):
                await wait

    with stepwell.local(tmp_path, tools=[relay]) as client:
        asyncio.run(main(client.as_async()))

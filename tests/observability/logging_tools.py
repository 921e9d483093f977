import asyncio
import logging
import threading

import stepwell

log = logging.getLogger("shop")


@stepwell.tool(retries=1)
def flaky(ctx, name: str):
    log.debug("hidden")
    logging.getLogger("httpx").info("GET /?key=secret")
    log.info("%s, attempt %d \ud800", name, ctx.attempt)
    try:
        return {}["missing"]
    except KeyError as error:
        if ctx.attempt == 1:
            raise ExceptionGroup("several", [ValueError("one")]) from error


@stepwell.tool
async def chatty(ctx, name: str, lines: int):
    for number in range(lines):
        log.info("%s %d", name, number)
        await asyncio.sleep(0)
    await asyncio.to_thread(log.info, "%s from a thread", name)


@stepwell.tool
def loud(ctx):
    log.info("first")
    log.info("\0" * 100_000)
    log.info("last")
    raise ValueError("é" * 200_000 + " the end")


@stepwell.tool(timeout=0.2)
def stuck(ctx):
    threading.Event().wait(3)


@stepwell.tool(timeout=0.2)
async def stuck_async(ctx):
    await asyncio.Event().wait()


@stepwell.tool
def quiet(ctx):
    return 1


@stepwell.workflow
async def broken(wf, steps: int):
    for number in range(steps):
        await wf.step("note", lambda number=number: log.info("step %d", number))
    return [][steps]


@stepwell.workflow
async def mishandles(wf):
    try:
        await wf.step("divide", lambda: 1 / 0)
    except stepwell.StepwellError:
        return {}["handler"]

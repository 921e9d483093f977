"""Submissions carry the caller's span."""

import asyncio
import io
import re
import subprocess
import sys

from opentelemetry import trace

from stepwell import AsyncClient, Client
from tests.support.steps import call

SCRIPT = [call("echo", value=1)]


def span(number):
    context = trace.SpanContext(number, 7, False, trace.TraceFlags(1))
    return trace.use_span(trace.NonRecordingSpan(context))


def traces(proxy):
    """The trace of each request that is not a GET."""
    heads = [head for head in proxy.heads if not head.startswith("GET")]
    found = [re.search(r"traceparent: 00-(\w{32})-0{15}7-01", head) for head in heads]
    return [each and int(each[1], 16) for each in found]


def test_each_way_to_submit_sends_the_current_span(proxy):
    with Client(proxy.url) as client:
        files = client.threads.workspace(client.threads.create().id)
        client.runs.create(SCRIPT)
        with span(5):
            client.runs.create(SCRIPT)
            client.runs.create_batch([{"script": SCRIPT}])
            files.write("a.md", "A")
            files.upload("b.md", io.BytesIO(b"B"))
    assert traces(proxy) == [None, None, 5, 5, 5, 5]


def test_each_task_sends_its_own(proxy):
    async def submit(client, number):
        with span(number):
            await asyncio.sleep(0)
            await client.runs.create(SCRIPT)

    async def main():
        async with AsyncClient(proxy.url) as client:
            await asyncio.gather(*(submit(client, number) for number in (1, 2, 3)))

    asyncio.run(main())
    assert sorted(traces(proxy)) == [1, 2, 3]


def test_the_client_does_not_import_opentelemetry(server):
    program = f"""import sys, stepwell
stepwell.Client({server.url!r}).runs.create({SCRIPT!r})
assert "opentelemetry" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)

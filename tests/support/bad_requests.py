"""Damaged requests for every route that the API has."""

import json
import re
from typing import NamedTuple
from urllib.parse import quote

from stepwell_api.app import ENDPOINTS
from tests.support import mutations
from tests.support.steps import call, file, tolerated, write, write_all

QUERY = {
    "path": "d/a.txt",
    "version": "1",
    "fromVersion": "1",
    "toVersion": "2",
    "glob": "**/*.{txt,md}",
    "offset": "0",
    "limit": "5",
    "cursor": "3",
    "after": "1",
    "content": "false",
    "wait": "0",
    "status": "failed",
    "metadata.a": "b",
    "pattern": "o.e",
    "createdAfter": "2030-01-31T09:00:00+01:00",
    "types": "run.queued",
    "format": "patch",
    "kind": "workflow",
    "waitingFor": "signal",
    "until": "2030-01-31T09:00:00Z",
    "tenant": "acme",
}
HEADERS = {
    "Range": "bytes=0-1",
    "If-Range": '"a"',
    "If-None-Match": '"a"',
    "Last-Event-ID": "1",
    "Idempotency-Key": "key",
    "Content-Type": "application/json",
    "Host": "localhost",
    "Origin": "http://localhost",
    "Accept": "*/*",
    "Content-Encoding": "gzip",
}


class Request(NamedTuple):
    route: str
    method: str
    target: str
    headers: dict
    body: bytes | None


def generate(rng, count, thread, run, token, held):
    """All are real, so that the damage gets past look-ups. `held` is a family that waits."""
    names = {"thread": thread, "run": run, "path": QUERY["path"], "asset": "main.js"}
    names["approval"] = held.approval
    query = QUERY | {"threadId": thread, "since": run, "access_token": token}
    query |= {"runId": held.child, "parentId": held.run}
    headers = HEADERS | {"Authorization": f"Bearer {token}"}
    for number in range(count):
        endpoint = ENDPOINTS[number % len(ENDPOINTS)]
        faults = ["path", "header", "method"] + ["query"] * 4
        # The rest would only ever be ignored by a route that reads a body.
        fault = rng.choice(faults + ["body"] * 20 if endpoint.method == "POST" else faults)
        if endpoint.method == "DELETE":
            fault = "path"  # Anything else could remove what the other requests are aimed at.
        method = rng.choice(("PUT", "HEAD", "OPTIONS")) if fault == "method" else endpoint.method
        sent = {"Content-Type": "application/json"}
        if fault == "header":
            for name in rng.sample(sorted(headers), 2):
                sent[name] = re.sub(rb"[\0-\x1f\x7f]", b"", _bytes(_spoil(rng, headers[name])))
        named = names | {"run": held.run} if endpoint.path.endswith("/signals") else names
        target = f"{_path(rng, endpoint.path, named, fault)}?{_query(rng, query, fault)}"
        body = _body(rng, endpoint.path, names, fault) if endpoint.method == "POST" else None
        yield Request(f"{endpoint.method} {endpoint.path}", method, target, sent, body)


def _bytes(text):
    return text.encode(errors="surrogatepass")


def _spoil(rng, usual):
    return rng.choice([*[mutations.text(rng, usual)] * 3, str(rng.choice(mutations.NUMBERS)), ""])


def _path(rng, template, names, fault):
    def fill(match):
        name = names.get(match[1], "name")
        return quote(_bytes(mutations.text(rng, name) + "~" if fault == "path" else name))

    path = re.sub(r"\{(\w+)(:\w+)?\}", fill, template)
    return (
        path + quote(_bytes(mutations.text(rng))) if (fault, path) == ("path", template) else path
    )


def _query(rng, usual, fault):
    pairs = {name: usual[name] for name in ("path", "fromVersion", "toVersion", "pattern", "limit")}
    if fault == "query":
        pairs |= {name: _spoil(rng, usual[name]) for name in rng.sample(sorted(usual), 5)}
    return "&".join(f"{name}={quote(_bytes(text))}" for name, text in pairs.items())


def _body(rng, route, names, fault):
    script = [
        write("d/b.png", b"\x89PNG", "image/png"),
        tolerated(call("read_file", path="d/b.png", offset=1, limit=2, column=1)),
        call("list_files", glob="**/*.png", offset=0, limit=5),
    ]
    run = {"script": script, "metadata": {"a": "b"}, "priority": "low"}
    history = [
        write_all([file("d/c.txt", "c") | {"ifVersion": 0}]),
        {"type": "artifact.delete", "paths": ["d/c.txt"]},
        {"type": "artifact.restore", "runId": names["run"], "paths": ["d/a.txt"]},
        tolerated({"type": "artifact.restore", "beforeRunId": names["run"], "paths": ["d/c.txt"]}),
    ]
    fork = rng.choice([{}, {"forkFrom": names["run"]}])
    flow = {"workflow": "stumble", "arguments": {}}
    signal = {"name": "other", "payload": {"a": [1]}, "files": [file("e.txt", "e")]}
    usual = {
        "/v1/runs/{run}/signals": signal | {"idempotencyKey": f"k{rng.random()}"},
        "/v1/approvals/{approval}": {"decision": "approve", "message": "Fine.", "by": "Al"},
        "/v1/runs": rng.choice([run, flow, {"script": history, "threadId": names["thread"]}]),
        "/v1/runs/batch": {"runs": [run, {"script": script[:1], "threadId": names["thread"]}]},
        "/v1/threads": {"id": f"t{rng.random()}", "metadata": {"a": "b"}} | fork,
        "/v1/prune": {"olderThan": 3600, "dryRun": True},
        "/v1/threads/{thread}/tokens": {"expiresIn": 60},
    }.get(route, {"any": 1})
    if fault != "body":
        return json.dumps(usual).encode()
    if rng.random() < 0.2:
        return mutations.raw(rng, json.dumps(usual).encode())
    return json.dumps(mutations.document(rng, usual)).encode()

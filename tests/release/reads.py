"""Every read of the HTTP API, for all that a store holds."""

import base64
import io
import zipfile
from urllib.parse import quote, urlencode

from tests.support.api import body

_HEADERS = ("content-type", "etag", "content-disposition")


def answer(api, route):
    response = api.get(route)
    if response.is_error:  # A code is promised, and its wording is not.
        return {"status": response.status_code, "code": response.json()["error"]["code"]}
    if "json" in response.headers["content-type"] and "/exports" not in route:
        content = response.json()
    elif response.headers["content-type"] == "application/zip":
        archive = zipfile.ZipFile(io.BytesIO(response.content))
        content = [[name, _text(archive.read(name))] for name in archive.namelist()]
    else:
        content = _text(response.content)
    headers = {name: response.headers[name] for name in _HEADERS if name in response.headers}
    return {"status": response.status_code, "headers": headers, "body": content}


def routes(api, deleted_threads):
    runs = body(api.get("/v1/runs"))["runs"]
    threads = [thread["id"] for thread in body(api.get("/v1/threads"))["threads"]]
    yield from ("/v1/threads", "/v1/runs", "/v1/events?limit=1000")
    yield from ("/v1/runs?metadata.team=north", "/v1/runs?status=failed")
    yield _route("/v1/runs", createdAfter=runs[3]["createdAt"])
    yield from (f"/v1/threads/{thread}" for thread in deleted_threads)
    for thread in threads:
        owner = f"/v1/threads/{quote(thread)}"
        yield from (owner, f"{owner}/messages", _route("/v1/runs", threadId=thread))
        yield _route("/v1/events", threadId=thread, content="false", limit=1000)
        yield from _workspace(f"{owner}/workspace")
        yield from _files(api, f"{owner}/workspace")
    for run in runs:
        owner = f"/v1/runs/{run['runId']}"
        yield from (owner, f"{owner}/request", f"{owner}/events")
        yield from _workspace(f"{owner}/workspace")


def _workspace(route):
    parts = ("", "/files", "/versions", "/changes", "/changes?format=patch", "/archive")
    return [route + part for part in (*parts, "/search?pattern=e")]


def _files(api, route):
    for version in body(api.get(f"{route}/versions"))["versions"]:
        path, number = version["path"], version["version"]
        yield _route(f"{route}/files/{quote(path)}", version=number)
        yield _route(f"{route}/exports", path=path, version=number)
        yield _route(f"{route}/diffs", path=path, fromVersion=number - 1, toVersion=number)


def _route(path, /, **query):
    return f"{path}?{urlencode(query)}"


def _text(data):
    return base64.b64encode(data).decode()

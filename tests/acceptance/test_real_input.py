"""Python's standard library goes into a thread and comes back byte for byte."""

import contextlib
import http.client
import os
import random
import shutil
from pathlib import Path
from urllib.parse import quote

import orjson
import pytest

from tests.support.api import body
from tests.support.library import LIBRARY
from tests.support.steps import MIB, file, sha256


def standard_library():
    files = {}
    for folder, subfolders, names in os.walk(LIBRARY):
        subfolders[:] = sorted(set(subfolders) - {"site-packages", "dist-packages"})
        for path in (Path(folder, name) for name in sorted(names)):
            if path.is_file() and path.stat().st_size < MIB:
                files[path.relative_to(LIBRARY).as_posix()] = path.read_bytes()
    return files


def as_json(path, data):
    try:
        return orjson.dumps(file(path, data.decode()))
    except UnicodeDecodeError:
        return orjson.dumps(file(path, data))


def steps(files):
    """The files as `artifact.write` steps, already encoded, each small enough for a request."""
    entries, size = [], 0
    for path, data in files.items():
        entries.append(as_json(path, data))
        size += len(entries[-1])
        if len(entries) == 1000 or size > 8 * MIB:
            yield entries
            entries, size = [], 0
    if entries:
        yield entries


def upload(api, thread, files):
    runs = []
    for entries in steps(files):
        step = {"type": "artifact.write", "files": [orjson.Fragment(entry) for entry in entries]}
        request = orjson.dumps({"threadId": thread, "script": [step]})
        runs.append(body(api.post_raw("/v1/runs", request), 202))
    for run in runs:
        api.completed(run)


def differing_exports(deployment, thread, files):
    # http.client, since httpx would take longer over thousands of requests than the server does.
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", deployment.port)) as connection:
        for path, data in files.items():
            connection.request("GET", f"/v1/threads/{thread}/workspace/exports?path={quote(path)}")
            response = connection.getresponse()
            if (response.status, response.read()) != (200, data):
                yield path


@pytest.mark.timeout(300)
def test_the_standard_library_round_trips_and_is_stored_once(deploy, broker):
    files = standard_library()
    assert len(files) > 500
    assert any(path.endswith(".pyc") for path in files)
    if broker:  # only the transport differs, and 1,000 files fill its largest messages
        files = dict(random.Random(0).sample(sorted(files.items()), min(len(files), 1000)))
    deployment = deploy(broker, concurrency=1).start()
    api = deployment.api
    thread = api.thread()

    upload(api, thread, files)
    assert list(differing_exports(deployment, thread, files)) == []
    [(blobs,)] = deployment.query("SELECT count(*) FROM blobs")

    upload(api, thread, files)
    assert deployment.query("SELECT count(*) FROM blobs") == [(blobs,)]
    stored = api.workspace(thread).whole(content="false")["files"]
    assert [(entry["path"], entry["version"], entry["contentHash"]) for entry in stored] == [
        (path, 2, sha256(files[path])) for path in sorted(files)
    ]
    # A second copy anywhere, in a stored script or an event, would at least double the file.
    [(size,)] = deployment.query(
        "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    )
    assert size < 1.5 * sum(map(len, set(files.values())))

    deployment.close()
    shutil.rmtree(deployment.db.parent)  # pytest keeps old temporary folders, and this one is large

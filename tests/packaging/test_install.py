"""Stepwell installed outside the checkout, with its declared dependencies and no others."""

import asyncio
import functools
import os
import random
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest
from mcp import Client, StdioServerParameters
from packaging.requirements import Requirement
from packaging.version import Version

from tests.packaging.installing import ISOLATED, ROOT, UV, InstalledDeployment, install, run
from tests.support.api import body
from tests.support.library import LIBRARY
from tests.support.process import Process, free_port
from tests.support.providers import KEYS, Provider, Reply
from tests.support.steps import MIB, call, sha256
from tests.support.waiting import wait_for

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LIBRARY_TOOLS = Path(__file__).with_name("library_tools.py").read_text()
LARGEST_WRITE = 8 * MIB
# An extra, the provider that its job asks, and where the job runs.
MODEL_JOBS = [
    ("openai", "openai", "embedded"),
    ("anthropic", "anthropic", "supervised"),
    ("google", "google", "prefork"),
    ("models", "openai", "threads"),
    ("models", "anthropic", "embedded"),
    ("models", "google", "embedded"),
]

# A first run downloads every dependency.
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed, so that an ignored file cannot hide a gap."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def installed(repository, tmp_path_factory):
    """`installed(source, extra)` gives the programs of an environment that holds only that."""
    folder = tmp_path_factory.mktemp("environments")
    # By way of the source distribution, which is thereby shown to be complete too.
    run(UV, "build", "--python", sys.executable, "--out-dir", folder / "dist", cwd=repository)
    [wheel] = (folder / "dist").glob("*.whl")
    urls = {"wheel": wheel.as_uri(), "git-url": f"git+{repository.as_uri()}"}

    @functools.cache
    def installed(source, extra=""):
        return install(f"stepwell[{extra}] @ {urls[source]}", folder / f"{source}-{extra}")

    yield installed
    shutil.rmtree(folder)  # pytest keeps old temporary folders, and this one is large


@pytest.fixture
def start(request, deploy, installed):
    """Starts an installed Stepwell: `where` is "embedded", or the pool of a worker on Redis."""

    def start(where, *source, **options):
        broker = None if where == "embedded" else request.getfixturevalue("redis_server").url
        flags = ["--pool", where] if broker else []
        options |= {"programs": installed(*source), "worker_flags": flags, "concurrency": 2}
        return deploy(broker, kind=InstalledDeployment, **options).start()

    return start


def library_paths():
    """A sample of the standard library. With WHOLE_LIBRARY=1, every file that fits in a write."""
    paths = []
    for folder, subfolders, names in os.walk(LIBRARY):
        subfolders[:] = set(subfolders) - {"site-packages", "dist-packages"}
        for path in (Path(folder, name) for name in names):
            if path.is_file() and path.stat().st_size <= LARGEST_WRITE:
                paths.append(path.relative_to(LIBRARY).as_posix())
    paths.sort()
    assert len(paths) > 500
    return paths if os.environ.get("WHOLE_LIBRARY") else random.Random(0).sample(paths, 200)


def batches(paths):
    batch, size = [], 0
    for path in paths:
        batch.append(path)
        size += (LIBRARY / path).stat().st_size
        if len(batch) == 100 or size > 8 * MIB:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def digests(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): sha256(file.read_bytes()) for file in files}


@pytest.mark.parametrize(
    ("source", "where"),
    [
        ("wheel", "embedded"),
        ("wheel", "threads"),
        ("wheel", "supervised"),
        ("wheel", "prefork"),
        ("git-url", "embedded"),
        ("git-url", "supervised"),
    ],
)
def test_tools_on_three_queues_give_back_the_standard_library(source, where, start, tmp_path):
    settings = f"[artifacts]\nmax_write_bytes = {LARGEST_WRITE}"
    deployment = start(where, source, settings=settings, files={"tools.py": LIBRARY_TOOLS})
    api, thread = deployment.api, deployment.api.thread()
    expected = {path: sha256((LIBRARY / path).read_bytes()) for path in library_paths()}

    for paths in batches(expected):
        output = api.output(
            call("take_in", folder=str(LIBRARY), paths=paths),
            call("give_back", folder=str(tmp_path / "given"), paths=paths),
            call("digest", paths=paths),
            threadId=thread,
        )
        assert output == [expected[path] for path in paths]
    bundled = list(expected)[:10]
    streamed = api.output(call("bundle", paths=bundled, padding=2 * MIB), threadId=thread)
    wait_for(lambda: "\nstepwell_unpacked_events 0" in api.get("/metrics").text, "packing to end")
    pull = ("pull", "pulled", "--thread", thread, "--url", deployment.url)
    run(deployment.stepwell, *pull, cwd=tmp_path, no_proxy="*")

    assert digests(tmp_path / "given") == expected
    assert digests(tmp_path / "pulled") == expected | {"bundle.zip": streamed}
    with zipfile.ZipFile(tmp_path / "pulled/bundle.zip") as archive:
        assert [sha256(archive.read(path)) for path in bundled] == [expected[p] for p in bundled]
    assert {deployment.stop(role) for role in reversed(deployment.roles)} == {0}
    for folder in (tmp_path / "given", tmp_path / "pulled", deployment.db.parent):
        shutil.rmtree(folder)


@pytest.mark.parametrize(("extra", "provider", "where"), MODEL_JOBS)
def test_a_model_extra_alone_runs_a_model(extra, provider, where, start):
    with Provider() as server:
        server.will(Reply(calls=[("write_file", {"path": "a", "content": "b"})]), Reply("Done."))
        options = {"settings": server.settings(provider), "files": {}, "env": KEYS}
        api = start(where, "wheel", extra, **options).api
        ended = api.completed(body(api.post("/v1/runs", {"message": "Go."}), 202))
    assert ended["output"] == "Done."
    assert api.workspace(ended).contents() == {"a": "b"}


def test_the_mcp_extra_alone_serves_a_client(installed, tmp_path):
    stepwell = installed("wheel", "mcp") / "stepwell"
    server = StdioServerParameters(
        command=str(stepwell), args=["mcp", "--thread=t"], env=ISOLATED, cwd=tmp_path
    )

    async def write():
        async with Client(server) as mcp:
            await mcp.call_tool("write_file", {"path": "a.md", "content": "Friday\n"})

    asyncio.run(write())
    assert run(stepwell, "cat", "a.md", "--thread=t", cwd=tmp_path) == "Friday\n"


def test_the_s3_extra_alone_keeps_a_file_in_a_bucket(start, seaweed):
    url, data = seaweed.new_url(), os.urandom(2 * MIB)
    options = {"settings": f'[storage]\nurl = "{url}"', "files": {}, "env": seaweed.environment}
    with pytest.raises(AssertionError, match="with its `s3` extra"):
        start("embedded", "wheel", **options)
    api = start("embedded", "wheel", "s3", **options).api
    files = api.workspace(api.thread())
    api.completed(body(api.http.put(f"{files.route}/files/a", content=data), 202))
    assert files.export("a") == data
    assert sum(each["size"] for page in seaweed.objects(url).list() for each in page) == len(data)


def test_every_extra_has_a_job():
    assert set(PROJECT["optional-dependencies"]) == {"mcp", "s3", *(job[0] for job in MODEL_JOBS)}


@pytest.mark.parametrize("name", ["celery", "kombu", "billiard"])
def test_a_library_whose_private_names_we_use_keeps_to_the_tested_minor_version(name):
    [allowed] = [r.specifier for r in map(Requirement, PROJECT["dependencies"]) if r.name == name]
    pins = (ROOT / "requirements-dev.txt").read_text()
    tested = Version(re.search(rf"^{name}==(\S+)", pins, re.MULTILINE)[1])
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}" not in allowed
    assert f"{tested.major}.{tested.minor - 1}.99" not in allowed


@pytest.mark.parametrize(
    ("source", "command"),
    [("wheel", ["stepwell"]), ("git-url", ["python", "-m", "stepwell"])],
    ids=["wheel", "git-url"],
)
def test_the_demo_runs_beside_a_users_own_modules(source, command, installed, tmp_path):
    programs = installed(source)
    folder = tmp_path / "theirs"
    folder.mkdir()
    theirs = ["api.py", "store.py", "tools.py", "worker.py"]
    for name in theirs:
        (folder / name).write_text(f"raise SystemExit('{name} was imported')\n")

    output = run(programs / command[0], *command[1:], "demo", cwd=folder)

    assert output.count("run.completed") == 2
    assert "+North leads the quarter." in output
    assert sorted(entry.name for entry in folder.iterdir()) == theirs
    if source == "wheel":
        check_a_new_project(programs / "stepwell", tmp_path / "empty")
        check_the_viewer(programs / "stepwell", tmp_path / "empty")


def check_a_new_project(stepwell, folder):
    folder.mkdir()
    run(stepwell, "init", cwd=folder)
    assert '{"tasks": 1}' in run(stepwell, "run", "script.json", "--thread=t", cwd=folder)
    assert run(stepwell, "ls", "--thread=t", cwd=folder).startswith("tasks.md\t2\t")
    assert "\n+- Write a tool\n" in run(stepwell, "diff", "tasks.md", "--thread=t", cwd=folder)
    assert run(stepwell, "cat", "tasks.md", "--thread=t", cwd=folder) == "# Tasks\n- Write a tool\n"


def check_the_viewer(stepwell, folder):
    port = free_port()
    command = [stepwell, "serve", "--port", port]
    server = Process(command, folder.parent / "serve.log", cwd=folder, env={"PYTHONPATH": ""})
    try:
        wait_for(lambda: "api.listening" in server.log, "the server to listen")
        page = httpx.get(f"http://127.0.0.1:{port}/", trust_env=False)
        assert page.headers["content-type"].startswith("text/html")
        assets = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
        assert assets
        for asset in assets:
            assert httpx.get(page.url.join(asset), trust_env=False).status_code == 200
        assert server.stop() == 0
        assert not list(folder.glob(".stepwell/*.server"))
    finally:
        server.kill()

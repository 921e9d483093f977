"""Streamed files on a real SeaweedFS. They are in one file, so that they share one server."""

import json
import re
import shutil
import signal
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import apsw
import pytest

from stepwell_store.objects.bucket import Bucket, Unavailable
from tests.large import streaming_tools
from tests.large.streaming_tools import MIB, noise
from tests.support.api import body, refusal
from tests.support.metrics import scrape, wait_for_metrics
from tests.support.process import free_port
from tests.support.seaweed import ACCESS_KEY, SECRET_KEY
from tests.support.steps import call, sha256, write
from tests.support.waiting import wait_for

MORE_TOOLS = """
@tool(retries=0)
def hide_errors(ctx: Context, path: str) -> str:
    try:
        return hash_of(ctx, path)
    except Exception:
        return "missing"


@tool(retries=0)
async def read_on_the_loop(ctx: Context, path: str) -> str:
    return hash_of(ctx, path)


@tool(retries=0, timeout=3)
def hurry(ctx: Context, path: str) -> str:
    return hash_of(ctx, path)


@tool
def write_whole(ctx: Context, path: str) -> None:
    ctx.artifacts.write("plain", ctx.artifacts.read(path).content)
"""
FILES = {"tools.py": Path(streaming_tools.__file__).read_text("utf-8") + MORE_TOOLS}
DATA = noise(17, 5 * MIB)


def settings(url, grace="35d"):
    limit = f"[artifacts]\nmax_write_bytes = {8 * MIB}\n"
    return limit + (f'[storage]\nurl = "{url}"\ngrace = "{grace}"\n' if url else "")


@pytest.fixture
def url(seaweed):
    return seaweed.new_url()


@pytest.fixture
def site(deploy, seaweed, url):
    def make(broker=None, grace="35d", url=url, env=None):
        env = seaweed.environment | (env or {})
        return deploy(broker, files=FILES, settings=settings(url, grace), env=env)

    return make


@pytest.fixture
def bucket(seaweed, url):
    return seaweed.objects(url)


def chunks_in(bucket):
    return {each["path"] for page in bucket.list() for each in page if "-upl_" in each["path"]}


def put(api, thread, path, data):
    return api.http.put(f"/v1/threads/{thread}/workspace/files/{path}", content=data)


def stored(api, path="a.bin", data=DATA):
    api.completed(body(put(api, thread := api.thread(), path, data), 202))
    return thread


def delete(api, thread):
    assert api.http.delete(f"/v1/threads/{thread}").status_code == 204


def command(deployment, *arguments):
    process = deployment.command(arguments[0], *arguments, "--project", deployment.project)
    return process.wait(), process.log


def configure(deployment, text):
    (deployment.project / "stepwell.toml").write_text(text)


def test_bytes_go_to_the_bucket_once_and_come_back(site, bucket, broker):
    deployment = site(broker).start()
    api = deployment.api
    thread, first = stored(api), chunks_in(bucket)
    files = api.workspace(thread)
    assert files.export("a.bin") == DATA
    ranged = api.http.get(
        f"{files.route}/exports",
        params={"path": "a.bin"},
        headers={"Range": "bytes=999999-3333333"},
    )
    assert ranged.content == DATA[999_999:3_333_334]
    assert api.output(call("copy_async", path="a.bin"), threadId=thread) == sha256(DATA)
    assert files.export("on-the-loop") == noise("on-the-loop", 2 * MIB)
    assert deployment.query("SELECT total(length(data)) < 10000 FROM blobs") == [(1,)]
    assert scrape(api)["object_bytes"] == 7 * MIB

    second = chunks_in(bucket)
    edited = stored(api, data=DATA[:MIB] + b"more" + DATA[MIB:])
    assert 1 <= len(chunks_in(bucket) - second) <= 3 < len(first)
    patch = api.workspace(edited).get("/changes", format="patch").text
    assert f"literal {5 * MIB + 4}" in patch
    assert api.workspace(stored(api, data=bytes(5 * MIB))).export("a.bin") == bytes(5 * MIB)
    assert command(deployment, "verify")[0] == 0


def test_an_ordinary_write_of_the_same_bytes_needs_no_object(site, bucket):
    deployment = site().start()
    api, thread = deployment.api, stored(deployment.api)
    api.run(call("write_whole", path="a.bin"), threadId=thread)
    bucket.delete(list(chunks_in(bucket)))
    assert api.workspace(thread).export("plain") == api.workspace(thread).export("a.bin") == DATA
    assert api.workspace(thread).contents()["plain"]["encoding"] == "base64"
    wait_for_metrics(api, {"objects": 0})
    assert command(deployment, "verify")[0] == 0


def test_it_can_be_turned_on_for_a_store_with_files_but_not_pointed_elsewhere(site, seaweed, url):
    deployment = site(url=None).start()
    api, old = deployment.api, stored(deployment.api)
    configure(deployment, settings(url))
    deployment.restart("serve")
    new = stored(api, data=DATA[1:])
    assert [api.workspace(each).export("a.bin") for each in (old, new)] == [DATA, DATA[1:]]
    deployment.kill("serve")

    configure(deployment, settings(seaweed.new_url()))
    assert deployment.launch("serve").wait() == 1
    assert f"files are at {url}" in deployment.log("serve")

    configure(deployment, settings(None))
    deployment.start()
    assert api.workspace(old).export("a.bin") == DATA
    response = api.workspace(new).get("/exports", path="a.bin")
    assert refusal(response) == (503, "storage.not_configured")
    status, said = command(deployment, "verify")
    assert status == 1
    assert "no [storage] url" in said
    again = stored(api, data=DATA[1:])
    assert [api.workspace(each).export("a.bin") for each in (new, again)] == [DATA[1:]] * 2


@pytest.mark.parametrize("fault", ["is missing", "has changed"])
def test_a_damaged_object_names_its_file_and_an_upload_mends_it(site, bucket, fault):
    deployment = site().start()
    api, thread = deployment.api, stored(deployment.api, "report.bin")
    (name,) = (each for each in chunks_in(bucket) if each.endswith("-0"))
    if fault == "is missing":
        bucket.delete(name)
    else:
        bucket.put(name, bytes(bucket.head(name)["size"]))
    response = api.workspace(thread).get("/exports", path="report.bin")
    assert refusal(response) == (503, "store.damaged")
    failed = api.failure(call("read_on_the_loop", path="report.bin"), threadId=thread)
    status, said = command(deployment, "verify")
    assert status == 1
    for message in response.text, failed["error"]["message"], said:
        assert "'report.bin'" in message
        assert f"{name} {fault}" in message
    stored(api, "another", DATA + b"more")
    assert api.workspace(thread).export("report.bin") == DATA


def test_objects_outlast_their_files_by_the_grace_so_a_backup_has_them(site, bucket, url, tmp_path):
    deployment = site().start()
    api, thread = deployment.api, stored(deployment.api)
    names = chunks_in(bucket)
    assert command(deployment, "backup", tmp_path / "backup.db")[0] == 0
    delete(api, thread)
    wait_for_metrics(api, {"objects": 0, "spent_objects": len(names)})
    again = stored(api)
    wait_for(lambda: deployment.query("SELECT listed_at FROM storage") != [(None,)], "a listing")
    deployment.stop("serve")
    with closing(apsw.Connection(str(deployment.db))) as db:  # As if its clock had been far behind.
        db.execute("UPDATE store SET clock = clock - ?1, skew = skew + ?1", (99 * 86_400 * 10**6,))
    deployment.start()
    undated = "SELECT 1 FROM spent_objects WHERE since IS NULL"
    wait_for(lambda: not deployment.query(undated), "the grace to begin")
    assert command(deployment, "verify", "--db", tmp_path / "backup.db")[0] == 0

    configure(deployment, settings(url, "1s"))
    deployment.restart("serve")
    wait_for(lambda: not names & chunks_in(bucket), "the objects to be deleted")
    assert api.workspace(again).export("a.bin") == DATA
    status, said = command(deployment, "verify", "--db", tmp_path / "backup.db")
    assert (status, "is missing" in said) == (1, True)


def test_a_store_deletes_its_own_strays_and_nothing_of_another(site, bucket):
    one, other = site(grace="1s").start(), site(grace="1s").start()
    kept = stored(other.api)
    others = chunks_in(bucket)
    [(folder,)] = one.query("SELECT id FROM store")
    bucket.put(f"{folder}/99-upl_lost-0", b"its sender died")
    bucket.put(f"{folder}/notes.txt", b"an operator's")
    delete(one.api, stored(one.api))
    wait_for(lambda: chunks_in(bucket) == others, "the first store's objects to go")
    assert other.api.workspace(kept).export("a.bin") == DATA
    assert bucket.head(f"{folder}/notes.txt")


@pytest.mark.parametrize("how", ["restored", "copied by hand"])
def test_a_copy_deletes_nothing_while_its_original_has_a_marker(site, bucket, tmp_path, how):
    original, copy = site().start(), site(grace="1s")
    shared = stored(original.api)
    if how == "restored":
        assert command(original, "backup", tmp_path / "backup.db")[0] == 0
        assert command(copy, "restore", tmp_path / "backup.db")[0] == 0
    else:
        original.stop("serve")
        shutil.copytree(original.db.parent, copy.db.parent)
        original.start()
    later = stored(original.api, data=DATA[::-1])
    names = chunks_in(bucket)
    copy.start()
    delete(copy.api, shared)
    wait_for_metrics(copy.api, {"spent_objects": len(names)})
    # It dates them at one turn, and would have deleted them by the time that it lists again.
    is_over = "SELECT listed_at > (SELECT max(coalesce(since, 1e30)) + 2e6 FROM spent_objects)"
    wait_for(lambda: copy.query(f"{is_over} FROM storage") != [(0,)], "their grace to pass")
    assert original.api.workspace(shared).export("a.bin") == DATA
    assert original.api.workspace(later).export("a.bin") == DATA[::-1]

    original.kill("serve")
    bucket.delete(re.search(r"storage.shared marker=(\S+)", copy.log("serve"))[1])
    wait_for(lambda: not chunks_in(bucket), "the copy to delete them")


def test_every_marker_that_holds_deletions_back_is_logged_once(site, bucket, url):
    def logged():
        return re.findall(r"storage.shared marker=(\S+) under=(\S+)", deployment.log("serve"))

    deployment = site(grace="1s").start()
    [own] = wait_for(
        lambda: [
            each["path"] for page in bucket.list() for each in page if "/writers/" in each["path"]
        ][:1],
        "its own marker",
    )
    others = [f"{own.rpartition('/')[0]}/{epoch}.1-60-ab" for epoch in (7, 8)]
    for name in others:
        bucket.put(name, b"")
        wait_for(lambda name=name: (name, url) in logged(), f"{name} to be logged")
    assert logged() == [(name, url) for name in others]


def test_an_outage_is_logged_with_the_endpoint(seaweed, url, monkeypatch, caplog):
    endpoint = f"http://127.0.0.1:{free_port()}"
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    for name, value in (seaweed.environment | {"AWS_ENDPOINT_URL": endpoint}).items():
        monkeypatch.setenv(name, value)
    Bucket(url).check()
    assert [each.fields for each in caplog.records] == [
        {"error": f"The object store at {url} cannot be reached", "endpoint": endpoint}
    ]


def test_a_store_that_refuses_only_writes_is_not_waited_for_again_and_again(url, monkeypatch):
    def refuse(_):
        tries.append(now[0])
        raise Unavailable("answered 403 QuotaExceeded", 403)

    now, tries, bucket = [0], [], Bucket(url)
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda s: now.insert(0, now[0] + s))
    monkeypatch.setattr("stepwell_store.objects.bucket.time", clock)
    for _ in range(3):
        assert bucket.each(str, ["a read"]) == ["a read"]
        with pytest.raises(Unavailable):
            bucket.patiently(lambda: bucket.each(refuse, ["a write"], writes=True))
    assert 15 < tries[-3] == tries[-1] < 18


@pytest.mark.parametrize(
    ("role", "change", "cause"),
    [
        ("serve", {"url": "s3://no-such-bucket/x"}, "404 NoSuchBucket"),
        ("writer", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "403 SignatureDoesNotMatch"),
        ("api", {"AWS_ACCESS_KEY_ID": "WRONGKEY"}, "403 InvalidAccessKeyId"),
        ("worker", {"AWS_ACCESS_KEY_ID": "WRONGKEY"}, "403 InvalidAccessKeyId"),
        ("api", {"AWS_ENDPOINT_URL": "127.0.0.1:1"}, "AWS_ENDPOINT_URL must be a URL"),
        ("api", {"url": f"s3://{ACCESS_KEY}:{SECRET_KEY}@stepwell"}, "stepwell.toml:4"),
    ],
)
def test_a_wrong_setting_stops_start_up_with_its_cause(site, redis_server, role, change, cause):
    options = change if "url" in change else {"env": change}
    deployment = site(None if role == "serve" else redis_server.url, **options)
    assert deployment.launch(role).wait() == 1
    said = deployment.log(role)
    assert cause in said
    assert not any(key in said for key in (ACCESS_KEY, SECRET_KEY, "wrong-secret", "WRONGKEY"))


def test_no_key_and_no_role_stops_start_up(site):
    deployment = site(env={"AWS_METADATA_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    del deployment.env["AWS_ACCESS_KEY_ID"], deployment.env["AWS_SECRET_ACCESS_KEY"]
    assert deployment.launch("serve").wait() == 1
    assert "AWS_ACCESS_KEY_ID is unset" in deployment.log("serve")


def test_a_new_store_starts_while_the_object_store_is_away(site):
    deployment = site(env={"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}).start()
    assert (
        deployment.api.workspace(stored(deployment.api, data=b"small")).export("a.bin") == b"small"
    )
    assert "storage.unavailable" in deployment.log("serve")
    assert scrape(deployment.api)["storage_up"] == 0


def test_variables_from_a_file_with_crlf_work(site, seaweed):
    api = site(env={name: f"{value}\r" for name, value in seaweed.environment.items()}).start().api
    assert api.workspace(stored(api)).export("a.bin") == DATA


def test_while_the_store_hangs_steps_wait_reads_get_503_and_the_rest_goes_on(site, seaweed, broker):
    deployment = site(broker).start()
    api = deployment.api
    threads = [stored(api) for _ in range(6)]  # More than the worker has slots.
    seaweed.freeze()
    try:
        steps = [call("read_on_the_loop", path="a.bin"), call("make", path="new")]
        steps += [call("hurry", path="a.bin"), *[call("hide_errors", path="a.bin")] * 3]
        runs = [api.submit(step, threadId=at) for step, at in zip(steps, threads, strict=True)]
        response = api.workspace(threads[0]).get("/exports", path="a.bin")
        assert refusal(response) == (503, "storage.unavailable")
        assert refusal(put(api, api.thread(), "b", DATA)) == (503, "storage.unavailable")
        assert api.workspace(stored(api, data=b"small")).export("a.bin") == b"small"
        api.run(write("note", "text"))
        assert (api.health(), scrape(api)["storage_up"]) == (200, 0)
        for run in runs:
            assert (
                api.wait_for_event(run, "step.retried")[0]["error"]["code"] == "storage.unavailable"
            )
    finally:
        seaweed.thaw()
    outputs = [api.completed(run)["output"] for run in runs]
    assert outputs == [sha256(DATA), None, *[sha256(DATA)] * 4]
    assert api.workspace(threads[1]).export("new") == noise("new", 2 * MIB)
    assert scrape(api)["storage_up"] == 1
    written = deployment.log_tails(10**6) + json.dumps([api.events(run) for run in runs])
    written += "".join(each.read_text("latin-1") for each in deployment.db.parent.glob("*.db*"))
    assert ACCESS_KEY not in written
    assert SECRET_KEY not in written


def test_a_download_that_waits_for_the_store_gets_503_at_a_shutdown(site, seaweed):
    deployment = site().start()
    thread = stored(deployment.api)
    seaweed.freeze()
    try:
        with closing(HTTPConnection("127.0.0.1", deployment.port, timeout=30)) as connection:
            connection.request("GET", f"/v1/threads/{thread}/workspace/exports?path=a.bin")
            assert scrape(deployment.api)["storage_up"] == 0  # By now the download is waiting.
            deployment.processes["serve"].signal(signal.SIGTERM)
            response = connection.getresponse()
            assert (response.status, b"shutting down" in response.read()) == (503, True)
    finally:
        seaweed.thaw()

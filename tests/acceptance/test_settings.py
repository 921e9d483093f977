"""stepwell.toml, flags and environment variables."""

from tests.support.api import refusal
from tests.support.process import free_port
from tests.support.steps import MIB, call, write

LIST, READ = call("list_files"), call("read_file", path="a.txt")
WRITE = call("write_file", path="a.txt", content="new")
EDIT = call("edit_file", path="a.txt", old="old", new="new")

PACKAGE = {
    "shop/__init__.py": "from shop.notes import note\n",
    "shop/notes.py": (
        "from stepwell import Context, tool\n"
        "@tool\n"
        "def note(ctx: Context) -> str:\n"
        "    ctx.artifacts.write('b.txt', ctx.artifacts.read('a.txt').text)\n"
        "    return 'noted'\n"
    ),
    "extra.py": "from stepwell import tool\n@tool\ndef ping() -> str:\n    return 'pong'\n",
    "tools.py": "raise RuntimeError('not listed, so never imported')\n",
}


def test_read_only_access_hides_the_writing_tools_alone(deploy, broker):
    as_notepad_saves_it = '\ufeff[artifacts]\r\naccess = "read-only"\r\n'
    api = deploy(broker, settings=as_notepad_saves_it).start().api
    thread = api.thread()
    api.run(write("a.txt", "old"), call("put", path="b.txt", text="x"), threadId=thread)

    assert api.output(LIST, threadId=thread)["total"] == 2
    assert api.output(READ, threadId=thread)["content"] == "old"
    for hidden in (WRITE, EDIT):
        assert api.error_code(hidden, threadId=thread) == "tool.not_found"


def test_access_off_leaves_only_the_listed_modules_tools(deploy, broker):
    settings = 'tools = ["shop", "extra"]\n[artifacts]\naccess = "off"\n'
    api = deploy(broker, settings=settings, files=PACKAGE).start().api
    for hidden in (LIST, READ, WRITE, EDIT):
        assert api.error_code(hidden) == "tool.not_found"

    run = api.run(write("a.txt", "old"), call("note"), call("ping"))
    assert run["output"] == "pong"
    assert api.workspace(run).contents() == {"a.txt": "old", "b.txt": "old"}


def test_the_write_limit_can_be_raised_but_not_the_diff_limit(deploy, broker):
    api = deploy(broker, settings=f"[artifacts]\nmax_write_bytes = {8 * MIB}\n").start().api
    data = b"\xff" * 8 * MIB
    run = api.run(write("a.bin", data), call("put_many", count=1, size=MIB + 1))
    workspace = api.workspace(run)
    assert workspace.export("a.bin") == data
    assert refusal(workspace.diff("many/0000.txt", 0, 1)) == (413, "artifact.diff_too_large")
    assert refusal(workspace.diff("a.bin", 0, 1)) == (415, "artifact.diff_unsupported_media_type")

    too_large = api.post("/v1/runs", {"script": [write("a.bin", data + b"x")]})
    assert refusal(too_large) == (413, "artifact.too_large")
    assert api.error_code(call("put_many", count=1, size=8 * MIB + 1)) == "artifact.too_large"


def test_an_empty_folder_is_a_project_and_variables_stand_in_for_flags(deploy):
    deployment = deploy(files={})
    db = deployment.folder / "data" / "other name.db"
    env = {
        "STEPWELL_PROJECT": str(deployment.project),
        "STEPWELL_DB": str(db),
        "STEPWELL_PORT": str(deployment.port),
        # Meant for some other Celery program on the same host; nothing listens there.
        "CELERY_BROKER_URL": f"redis://127.0.0.1:{free_port()}/0",
    }
    deployment.command("serve", "serve", env=env)
    deployment.wait_until_healthy()
    assert deployment.api.output(WRITE, READ)["content"] == "new"
    assert db.exists()
    assert not deployment.db.exists()


def test_serve_on_a_broker_takes_help_from_other_workers(deploy, redis_server, probe):
    deployment = deploy(redis_server.url, concurrency=1, env={"STEPWELL_PORT": str(free_port())})
    api = deployment.start("serve").api  # on the port of its flag, which beats the variable
    held = api.submit(probe.step("held", hold=True))
    probe.wait_for("held")

    deployment.launch("worker")
    assert api.output(call("echo", value="helped")) == "helped"
    probe.release()
    api.completed(held)

"""`stepwell serve --reload`."""

import os
import signal

import psutil
import pytest
import watchfiles

from stepwell import StepwellError
from stepwell.config.options import Options
from stepwell.runtime.watcher import Watcher
from tests.support.steps import call
from tests.support.waiting import wait_for

TOOLS = """
import os, pathlib, time
from stepwell import tool
import words

HERE = pathlib.Path(words.__file__).parent

@tool
def say() -> str:
    (HERE / "written_by_a_tool.py").write_text(f"at = {time.time()}")
    return words.WORD

@tool
def late() -> str:
    import lazy
    return lazy.WORD

@tool
def hold() -> str:
    with (HERE / "begun").open("a") as file:
        file.write("x")
    while not (HERE / "release").exists():
        time.sleep(0.02)
    return words.WORD
"""
EXTRA = "from stepwell import tool\n@tool\ndef extra() -> int:\n    return 7\n"
FILES = {
    "tools/other.py": "",
    "tools/main.py": TOOLS,
    "words.py": "WORD = 'one'",
    "lazy.py": "WORD = 'early'",
}


class Served:
    def __init__(self, deployment):
        self.deployment = deployment
        self.project = deployment.project
        self.process = deployment.processes["serve"]
        self.api = deployment.api

    def result(self, name):
        return self.api.output(call(name))

    def save(self, files, action="reload.done"):
        """Gives the line that the server logs."""

        def lines():
            return [line for line in self.process.log.splitlines() if action in line]

        before = len(lines())
        for name, text in files.items():
            path = self.project / name
            if text is None:
                path.unlink()
                continue
            path.parent.mkdir(exist_ok=True)
            draft = path.with_suffix(".tmp")
            draft.write_text(text)
            os.utime(draft, (1e9, 1e9))  # So cached bytecode would pass for fresh.
            draft.replace(path)
        wait_for(lambda: len(lines()) > before, action)
        return lines()[before]

    def children(self):
        return psutil.Process(self.process.pid).children()


@pytest.fixture
def serve(deploy):
    def start(*flags):
        deployment = deploy(None, files=FILES, worker_flags=["--reload", "--grace", 0, *flags])
        os.utime(deployment.project / "words.py", (1e9, 1e9))
        return Served(deployment.start())

    return start


@pytest.mark.parametrize("on_redis", [False, True])
def test_a_step_in_flight_ends_on_the_old_code_and_all_else_gets_the_new(serve, request, on_redis):
    flags = []
    if on_redis:
        flags = ["--broker", request.getfixturevalue("redis_server").url, "--namespace", "reload"]
    served = serve(*flags)
    held = served.api.submit(call("hold"))
    goes_on = served.api.submit(call("hold"), call("say"))
    begun = served.project / "begun"
    wait_for(lambda: begun.exists() and begun.read_text() == "xx", "both steps")

    assert served.save({"words.py": "WORD = 'two'"}).endswith("changed=words.py")
    assert served.result("say") == "two"
    (served.project / "release").touch()
    assert [served.api.completed(run)["output"] for run in (held, goes_on)] == ["one", "two"]
    assert begun.read_text() == "xx"
    wait_for(lambda: len(served.children()) == 1, "the old child to end")
    assert served.process.log.count("reload.") == 1
    assert "worker.died" not in served.process.log


def test_calls_that_wait_get_a_reloaded_limit(serve):
    def rated(rate):
        return {"tools/other.py": EXTRA.replace("@tool", f"@tool(rate={rate!r})")}

    served = serve()
    served.save(rated("1/h"))
    assert served.result("extra") == 7
    runs = [served.api.submit(call("extra")) for _ in range(3)]
    wait_for(lambda: all(served.api.current(run)["waitingFor"] for run in runs), "the waits")
    served.save(rated("4/h"))
    assert [served.api.completed(run)["output"] for run in runs] == [7, 7, 7]


def test_the_old_tools_outlast_bad_saves_and_a_crash(serve):
    served = serve()
    assert served.result("late") == "early"
    broken = {"tools/main.py": None, "tools/more/new.py": "\nimport absent", "words.py": "("}
    assert "new.py, line 2" in served.save(broken, "reload.failed")
    line = served.save({"absent.py": "import os\nos._exit(3)"}, "reload.failed")
    assert "status 3" in line
    assert "absent.py" in line
    served.save({"stepwell.toml": "tools = []"}, "reload.needs_restart")

    wait_for(lambda: len(served.children()) == 1, "the failed children to end")
    served.children()[0].kill()
    served.deployment.wait_for_log("serve", "worker.died")
    assert served.result("say") == "one"

    served.save({"tools/main.py": TOOLS, "tools/more/new.py": EXTRA, "words.py": "WORD = 'six'"})
    assert [served.result(name) for name in ("say", "extra", "late")] == ["six", 7, "early"]
    served.save({"lazy.py": "WORD = 'later'"})
    assert served.result("late") == "later"
    assert served.process.log.count("reload.done") == 2


def test_ctrl_c_ends_an_old_child_and_one_that_hangs_in_its_import(serve):
    served = serve()
    served.api.submit(call("hold"))
    wait_for((served.project / "begun").exists, "the step")
    served.save({"words.py": "WORD = 'two'"})
    hanging = served.project / "hanging"
    (served.project / "words.py").write_text(f"open({str(hanging)!r}, 'w')\nsum(range(10**15))")
    wait_for(hanging.exists, "the import")
    children = served.children()
    assert len(children) == 3

    served.process.signal(signal.SIGINT, group=True)
    assert served.process.wait() == 0
    assert not any(child.is_running() for child in children)


def test_a_system_out_of_watches_is_named_and_files_are_still_compared(
    tmp_path, monkeypatch, caplog
):
    def refuse(*_, **__):
        raise OSError("OS file watch limit reached.")

    monkeypatch.setattr(watchfiles, "watch", refuse)
    watcher = Watcher(tmp_path)
    for _ in range(2):
        wait_for(lambda: watcher.wait(frozenset([tmp_path / "tools.py"])) == set(), "a look")
    (record,) = caplog.records
    assert "fs.inotify.max_user_watches" in record.fields["advice"]


def test_tools_on_the_servers_own_threads_cannot_be_reloaded():
    with pytest.raises(StepwellError, match=r"--reload.*--pool threads"):
        Options(reload=True, pool="threads")

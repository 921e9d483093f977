import sys

import pytest

from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.declaration import tool, tool_of
from stepwell_worker.tools.registry import RESERVED_NAMES, Registry, load_tools

HEAD = "from stepwell_worker.tools.declaration import tool\n"


@pytest.fixture
def project(tmp_path):
    def make(files, name="project"):
        (tmp_path / name).mkdir()
        for path, source in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(source)
        return tmp_path / name

    yield make
    sys.path[:] = [entry for entry in sys.path if not entry.startswith(str(tmp_path))]


def source(name):
    return f"{HEAD}@tool\ndef {name}(): return {name!r}\n"


def names(tools):
    return [each.name for each in tools]


def declared(name, **options):
    return tool_of(tool(name=name, **options)(lambda: None))


def test_a_project_without_tools_does_not_get_those_of_another(project):
    assert names(load_tools(project({"tools.py": source("a")}, "one"), None)) == ["a"]
    empty = project({}, "two")
    assert load_tools(empty, None) == []
    with pytest.raises(StepwellError, match="There is no module 'tools'"):
        load_tools(empty, ["tools"])


def test_packages_include_their_submodules_and_each_tool_counts_once(project):
    files = {
        "tools/__init__.py": "from .a import a",
        "tools/__main__.py": "raise SystemExit",
        "tools/a.py": source("a"),
        "tools/deep/__init__.py": "",
        "tools/deep/b.py": source("b"),
        "tools/loose/c.py": source("c"),
        "extra.py": source("d"),
    }
    loaded = load_tools(project(files), ["tools", "extra", "tools.a"])
    assert names(loaded) == ["a", "b", "c", "d"]


def test_a_folder_needs_no_init_file(project):
    load_tools(project({"tools.py": source("a")}, "one"), None)
    assert names(load_tools(project({"tools/b.py": source("b")}, "two"), None)) == ["b"]


def test_projects_in_one_process_keep_their_own_modules(project):
    tools = f"{HEAD}import early\n@tool\ndef who():\n import late\n return early.X, next(late.X)"
    loaded = []
    for name in "ab":
        files = {"tools.py": tools, "early.py": f"X = {name!r}", "late.py": f"X = iter('{name}12')"}
        loaded += load_tools(project(files, name), None)
    results = [each.bind(None, {})() for each in loaded * 2]
    assert results == [("a", "a"), ("b", "b"), ("a", "1"), ("b", "1")]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\nimport absent_library", 2, "No module named 'absent_library'"),
        ("\n\ndef broken(:", 3, "SyntaxError"),
        ("import json\njson.loads('')", 2, "JSONDecodeError"),
        ("raise SystemExit(3)", 1, "SystemExit: 3"),
        (f"{HEAD}@tool(retries=-1)\ndef a(): ...", 2, "retries=-1"),
    ],
)
def test_an_import_failure_names_its_place_and_cause(project, text, line, cause):
    folder = project({"tools/__init__.py": "", "tools/bad.py": text})
    with pytest.raises(StepwellError) as failure:
        load_tools(folder, None)
    assert f"'tools.bad' ({folder / 'tools/bad.py'}, line {line})" in failure.value.message
    assert cause in failure.value.message


def test_a_module_named_as_a_library_is_refused(project):
    with pytest.raises(StepwellError, match="'json' has the name of a library"):
        load_tools(project({"json.py": source("a")}), ["json"])


@pytest.mark.parametrize(
    ("access", "built_in"),
    [
        ("read-write", ["list_files", "read_file", "write_file", "edit_file"]),
        ("read-only", ["list_files", "read_file"]),
        ("off", []),
    ],
)
def test_access_decides_what_is_offered(access, built_in):
    registry = Registry([declared("render", queue="gpu")], access)
    assert names(registry.offered) == [*built_in, "render"]
    assert registry.queues == ["default", "gpu"]
    assert registry.get("render").queue == "gpu"
    for name in {*RESERVED_NAMES, "rendr"} - set(built_in):
        with pytest.raises(StepwellError, match=r"tool\.not_found"):
            registry.get(name)


@pytest.mark.parametrize("name", ["read_file", "edit_file", "move_file", "search_files"])
def test_names_are_reserved_in_every_mode(name):
    with pytest.raises(StepwellError, match="reserved"):
        Registry([declared(name)], "off")


def test_a_duplicate_names_both_places(project):
    loaded = load_tools(project({"tools/x.py": source("a"), "tools/y.py": source("a")}), None)
    with pytest.raises(StepwellError, match=r"duplicate.*x\.py, line 2 .*y\.py, line 2"):
        Registry(loaded, "off")


def test_partials_and_methods_are_found_and_placed(project):
    text = (
        f"{HEAD}import functools\nclass Shop:\n @tool\n def stock(self): return 1\n"
        " def price(self, n=0): return n\n"
        "shop = Shop()\nstock, again = shop.stock, shop.stock\nprice = tool(shop.price)\n"
        "fixed = tool(functools.partial(shop.price, n=2))\n"
    )
    loaded = load_tools(project({"tools.py": text}), None)
    assert names(loaded) == ["stock", "price", "price"]
    assert [each.bind(None, {})() for each in loaded] == [1, 0, 2]
    with pytest.raises(StepwellError, match=r"duplicate.*tools\.py, line 6 .*tools\.py, line 6"):
        Registry(loaded, "off")

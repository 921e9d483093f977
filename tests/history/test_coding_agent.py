import runpy
import shutil
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "coding_agent"


def test_the_example_undoes_a_bad_turn_and_forks(tmp_path, monkeypatch, capsys):
    project = shutil.copytree(EXAMPLE, tmp_path / "p", ignore=shutil.ignore_patterns(".stepwell"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    runpy.run_path(str(project / "main.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "At first: the tests pass",
        "With floor division: the tests fail",
        "  modified reports/tests.xml",
        "  modified stats.py",
        "After the undo: the tests pass",
        "In the fork: the tests pass",
        "The thread has: return sum(values) / len(values)",
        "The fork has: return sum(values, 0.0) / len(values)",
    ]

import json
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.__main__ import SECTIONS
from benchmarks.figures import Figure
from tests.missing_programs import require
from tests.support.process import clean_environment

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/performance.md"


def test_sections_run_save_their_figures_and_leave_nothing_behind(tmp_path):
    require("redis-server")
    saved = tmp_path / "results.json"
    flags = ["--smoke", f"--dir={tmp_path}", f"--results={saved}"]
    command = [sys.executable, "-m", "benchmarks", "steps", "writer", *flags]
    done = subprocess.run(command, cwd=ROOT, env=clean_environment(), capture_output=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(saved.read_text())
    assert [len(section["figures"]) for section in results.values()] == [4, 3]
    assert list(tmp_path.iterdir()) == [saved]
    with pytest.raises(SystemExit, match="from --smoke"):
        report.write_docs(results, tmp_path / "page.md")


def test_the_page_is_filled_from_saved_results(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    figures = [
        Figure("a", "steps/s", [700, 900, 800], ("at least", 7), "b & c", [100]),
        Figure("d", "ms", [1, 2, 300], ("under", 100), statistic="worst"),
    ]
    about = {"arguments": "peer", "machine": "a machine", "smoke": False}
    results = {"peer": about | {"figures": list(map(asdict, figures))}}
    for _ in range(2):
        report.write_docs(results, page)
    text = page.read_text()
    row = "| a | 800 steps/s (700 to 900) | b & c: 100 steps/s | 8.00 | at least 7 times: met |"
    assert text.count(row) == 1
    assert "| d, worst | 300 ms (1 to 300) |  |  | under 100 ms: MISSED |" in text
    assert "b & c" in ElementTree.parse(tmp_path / report.CHART).getroot().itertext()


def test_the_page_has_a_place_for_every_section():
    places = " ".join(re.findall(r"<!-- figures: ([\w ]+) -->", PAGE.read_text())).split()
    assert sorted(places) == sorted(set(SECTIONS) - {"steps"})


def results_of(names, machine):
    figures = [asdict(Figure("a", "steps/s", [2], versus="b", baseline=[1]))]
    about = {"machine": machine, "smoke": False, "figures": figures}
    return {name: about | {"arguments": name} for name in names}


def test_a_section_from_another_machine_says_so_and_the_rest_of_the_page_stays(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    report.write_docs(results_of(["export"], "a laptop"), page)
    before, after = PAGE.read_text().splitlines(), page.read_text().splitlines()
    (changed,) = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert changed[0].startswith("| `export")
    assert changed[1].startswith("| `export` on a laptop | a | 2 steps/s |")


def test_a_page_that_was_all_measured_on_one_machine_names_it_once(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    report.write_docs(results_of(SECTIONS, "a laptop"), page)
    assert page.read_text().count("a laptop") == 1
    assert "<!-- machine -->a laptop<!-- end -->" in page.read_text()

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("page", "count"), [("workflows.md", 3), ("approvals.md", 1)])
def test_a_pages_examples_run_in_order_and_their_assertions_hold(
    page, count, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / page).read_text("utf-8")
    examples = re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)
    assert len(examples) == count
    Path("guide.py").write_text("\n".join(examples))
    runpy.run_path("guide.py")


@pytest.mark.parametrize(
    ("answer", "output", "files"),
    [
        ("y", "Published published/report.md", ["published/report.md", "report.md"]),
        ("n", "Not published: It needs more work.", []),
    ],
)
def test_the_documents_example_publishes_only_what_is_approved(
    answer, output, files, tmp_path, monkeypatch, capsys
):
    ignore = shutil.ignore_patterns(".stepwell")
    project = shutil.copytree(ROOT / "examples/documents", tmp_path / "p", ignore=ignore)
    monkeypatch.setattr("builtins.input", lambda _: answer)
    runpy.run_path(str(project / "main.py"), run_name="__main__")
    patch, rest = capsys.readouterr().out.split("\n\n")
    assert patch.splitlines()[-4:] == [
        "+# Open tasks",
        "+- Boiler service: replace the pressure valve.",
        "+- Roof survey: book a roofer.",
        "+- Roof survey: clear the gutter.",
    ]
    inbox = ["inbox/boiler.md", "inbox/roof.md", "inbox/windows.md"]
    assert rest.splitlines() == [output, *inbox, *files, *(f"tasks/{path}" for path in inbox)]

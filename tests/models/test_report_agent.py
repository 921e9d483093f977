import runpy
import shutil
from pathlib import Path

from tests.support.providers import Reply

EXAMPLE = Path(__file__).parents[2] / "examples" / "report_agent"


def test_the_example_writes_a_report_and_revises_it(tmp_path, server, capsys):
    project = shutil.copytree(EXAMPLE, tmp_path / "p", ignore=shutil.ignore_patterns(".stepwell"))
    with (project / "stepwell.toml").open("a") as settings:
        settings.write(f'base_url = "{server.base_url("openai")}"\n')
    server.will(
        Reply(calls=[("total_sales", {"source": "sales.csv"})]),
        Reply(calls=[("write_file", {"path": "report.md", "content": "# Sales\nNorth: 200\n"})]),
        Reply("I wrote report.md."),
        Reply(calls=[("edit_file", {"path": "report.md", "old": "Sales", "new": "North leads"})]),
        Reply("I changed the title."),
    )
    runpy.run_path(str(project / "main.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "I changed the title." in printed and "-# Sales\n+# North leads\n" in printed
    assert server.requests[1]["messages"][-1]["content"] == '{"North":200,"South":95}'
    assert server.requests[0]["reasoning_effort"] == "none"
    assert server.requests[3]["messages"][-2]["content"] == "I wrote report.md."

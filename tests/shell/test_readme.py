import re
import subprocess
import sys
from pathlib import Path

from tests.support.process import clean_environment

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def printed_by(code, folder):
    command = [sys.executable, "-c", code]
    done = subprocess.run(
        command, cwd=folder, env=clean_environment(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_first_example_prints_what_the_readme_shows(tmp_path):
    (example,) = blocks("python")
    assert [printed_by(example, tmp_path)] == blocks("text")
    assert (tmp_path / ".stepwell/stepwell.db").exists()


def test_the_quickstart_does_the_same_through_a_server(deploy, tmp_path):
    quickstart = ROOT / "examples/quickstart"
    server = deploy(files={"tools.py": (quickstart / "tools.py").read_text()}).start()
    submit = (quickstart / "submit.py").read_text().replace("http://127.0.0.1:8787", server.url)
    assert [printed_by(submit, tmp_path)] == blocks("text")


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r"\]\((?!http)([^)#]+)", README)
    assert "docs/tools.md" in links
    assert [link for link in links if not (ROOT / link).exists()] == []

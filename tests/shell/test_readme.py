import re
import subprocess
import sys
from pathlib import Path

from tests.support.process import clean_environment

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_the_first_tool_prints_what_the_readme_shows(deploy):
    tools, submit = blocks("python")
    server = deploy(files={"tools.py": tools}).start()

    command = [sys.executable, "-c", submit.replace("http://127.0.0.1:8787", server.url)]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)

    assert (done.stderr, [done.stdout]) == ("", blocks("text"))


def test_the_quickstart_holds_the_readmes_files():
    files = [ROOT / "examples/quickstart" / name for name in ("tools.py", "submit.py")]
    assert [file.read_text() for file in files] == blocks("python")


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r"\]\((?!http)([^)#]+)", README)
    assert "docs/tools.md" in links
    assert [link for link in links if not (ROOT / link).exists()] == []

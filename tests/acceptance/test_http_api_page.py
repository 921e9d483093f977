"""The examples in docs/http-api.md print what the page says that they do."""

import json
import re
import subprocess
from pathlib import Path

from tests.support.process import clean_environment

PAGE = Path(__file__).parents[2] / "docs" / "http-api.md"
DEFAULT_URL = "http://127.0.0.1:8787"
EXAMPLE = re.compile(r"```sh\n([^`]*)```(?:\n\n```(json|text)\n([^`]*)```)?")
ANY = "…"


def masked(actual, shown):
    """`actual` with "…" wherever the page has it. As a key it stands for all the other keys."""
    if shown == ANY and actual is not None:
        return ANY
    if isinstance(actual, list) and isinstance(shown, list) and len(actual) == len(shown):
        return [masked(*pair) for pair in zip(actual, shown, strict=True)]
    if isinstance(actual, dict) and isinstance(shown, dict):
        if ANY in shown:
            actual = {key: actual[key] for key in shown.keys() & actual.keys()} | {ANY: ANY}
        return {key: masked(value, shown.get(key)) for key, value in actual.items()}
    return actual


def test_every_example_prints_what_is_shown(deployment, tmp_path):
    page = PAGE.read_text(encoding="utf-8")
    examples = EXAMPLE.findall(page)
    assert len(examples) == page.count("```sh") > 5
    script = "".join(f"{commands}printf '\\0'\n" for commands, _, _ in examples)
    script = script.replace(DEFAULT_URL, deployment.url)
    assert re.findall(r"https?://\S+", script) == [deployment.url]

    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=clean_environment(),
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    outputs = done.stdout.split("\0")[:-1]
    for (commands, kind, shown), output in zip(examples, outputs, strict=True):
        if kind == "json":
            assert masked(json.loads(output), json.loads(shown)) == json.loads(shown), commands
        else:
            assert output == shown, commands

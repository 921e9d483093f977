"""Saved results, and the tables and the chart that are made from them."""

import json
import os
import platform
import re
import statistics
import sys
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

import apsw
import psutil

from benchmarks import released
from benchmarks.figures import Figure, number

CHART = "performance.svg"
_HEAD = ["| section | what | measured | compared with | ratio | target |", "|---" * 6 + "|"]
_TABLE = re.compile(r"(<!-- figures: ([\w ]+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
_MACHINE = re.compile(r"(?<=<!-- machine -->).*?(?=<!-- end -->)")


def machine() -> str:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return (
        f"{os.cpu_count()} cores of {processor}, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}, "
        f"SQLite {apsw.sqlite_lib_version()}"
    )


def load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def save(path: Path, name: str, section: dict[str, Any]) -> None:
    """Other sections stay, so that they can be measured one at a time."""
    results = load(path) | {name: section}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results) + "\n")


def write_docs(results: dict[str, Any], page: Path) -> None:
    """Rewrite the rows of the sections that have results, and keep the others."""
    if not results:
        sys.exit("There are no saved results. Run the benchmark first, or pass --results.")
    if smoke := [name for name, section in results.items() if section["smoke"]]:
        sys.exit(f"These results are from --smoke; measure them again: {' '.join(smoke)}")

    text = page.read_text()
    names = [name for table in _TABLE.finditer(text) for name in table[2].split()]
    machines = {results[name]["machine"] if name in results else None for name in names}
    if len(machines) == 1 and (only := machines.pop()):
        text = _MACHINE.sub(lambda _: only, text)
    usual_machine = _MACHINE.findall(text)[0]

    def table(match: re.Match[str]) -> str:
        rows = list(_HEAD)
        for name in match[2].split():
            if name in results:
                rows += _rows(results[name], usual_machine)
            else:
                rows += re.findall(rf"^\| `{name}[ `].*", match[3], re.MULTILINE)
        return "\n".join([match[1].rstrip(), *rows, "", match[4]])

    page.write_text(_TABLE.sub(table, text))
    if "peer" in results:
        rates = [figure for figure in _figures(results["peer"]) if figure.unit == "steps/s"]
        rates = [figure for figure in rates if figure.versus != released.NAME]
        (page.parent / CHART).write_text(chart(rates))


def _figures(section: dict[str, Any]) -> list[Figure]:
    return [Figure(**figure) for figure in section["figures"]]


def _rows(section: dict[str, Any], usual_machine: str) -> list[str]:
    """The page names one machine, so a row that was measured on another names its own."""
    source = f"`{section['arguments']}`"
    if section["machine"] != usual_machine:
        source += f" on {section['machine']}"
    return [f"| {' | '.join([source, *figure.cells()])} |" for figure in _figures(section)]


def chart(figures: list[Figure]) -> str:
    """It has a background of its own, as a page's theme need not be the system's."""
    most = max(max(figure.samples + figure.baseline) for figure in figures)
    shapes, y = [], 48
    for figure in figures:
        for label, values, colour in (
            (f"Stepwell, {figure.name}", figure.samples, "#2f81f7"),
            (figure.versus, figure.baseline, "#8b949e"),
        ):
            median = statistics.median(values)
            low, end, high = (400 * v / most for v in (min(values), median, max(values)))
            shapes += [
                f'<text x="16" y="{y + 16}">{escape(label)}</text>',
                f'<rect x="350" y="{y}" width="{end:.1f}" height="22" fill="{colour}"/>',
                f'<path d="M{350 + low:.1f} {y + 11}H{350 + high:.1f}"/>',
                f'<text x="{358 + high:.1f}" y="{y + 16}">{number(median)}</text>',
            ]
            y += 28
        y += 14
    title = "Steps a second: the median round, with a line from the slowest to the fastest"
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {y}" role="img">
<title>{title}</title>
<style>
text {{ font: 13px sans-serif; fill: #1f2328 }} path {{ stroke: #1f2328 }} .page {{ fill: #fff }}
@media (prefers-color-scheme: dark) {{
  text {{ fill: #e6edf3 }} path {{ stroke: #e6edf3 }} .page {{ fill: #0d1117 }}
}}
</style>
<rect class="page" width="820" height="{y}" rx="6"/>
<text x="16" y="28" style="font-weight: bold">{title}</text>
{chr(10).join(shapes)}
</svg>
"""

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

from benchmarks.figures import Figure, number

CHART = "performance.svg"
_HEAD = "| what | measured | compared with | ratio | mark |\n|---|---|---|---|---|"
_BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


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
    if not results:
        sys.exit("There are no saved results. Run the benchmark first, or pass --results.")
    if smoke := [name for name, section in results.items() if section["smoke"]]:
        sys.exit(f"These results are from --smoke; measure them again: {' '.join(smoke)}")

    def block(match: re.Match[str]) -> str:
        if (name := match[2]) not in results:
            return match[0]
        section = results[name]
        figures = [Figure(**figure) for figure in section["figures"]]
        parts = [
            "\n".join([_HEAD, *(f"| {' | '.join(figure.cells())} |" for figure in figures)]),
            f'`make bench ARGS="{section["arguments"]}"` on {section["machine"]}.',
        ]
        if name == "peer":
            (page.parent / CHART).write_text(chart([f for f in figures if f.unit == "steps/s"]))
            parts.insert(0, f"![Steps a second, Stepwell and DBOS]({CHART})")
        return match[1] + "\n" + "\n\n".join(parts) + "\n\n" + match[3]

    page.write_text(_BLOCK.sub(block, page.read_text()))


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

"""The example's tool, written as a project's own would be."""

import csv
import io
from collections import defaultdict
from decimal import Decimal

from stepwell import Context, ToolError, tool
from stepwell.demo.chart import bar_chart


@tool
def summarise(ctx: Context, source: str) -> dict[str, object]:
    """Total a sales CSV by region, as a Markdown report and a chart."""
    file = ctx.artifacts.read(source)
    if file is None:
        raise ToolError(f"There is no {source}. Write it first.", code="sales.not_found")
    revenue: dict[str, Decimal] = defaultdict(Decimal)
    for row in csv.DictReader(io.StringIO(file.text)):
        revenue[row["region"]] += int(row["units"]) * Decimal(row["unit_price"])
    ranking = sorted(((name, round(total)) for name, total in revenue.items()), key=lambda r: -r[1])

    ctx.artifacts.write("reports/summary.md", _report(ranking))
    ctx.artifacts.write("reports/chart.png", bar_chart("Revenue by region", ranking))
    return {"leader": ranking[0][0], "revenue": sum(total for _, total in ranking)}


def _report(ranking: list[tuple[str, int]]) -> str:
    lines = [
        "# Revenue by region",
        "",
        f"{ranking[0][0]} leads the quarter.",
        "",
        "| Region | Revenue |",
        "| ------ | ------: |",
        *(f"| {name:6} | {total:7,} |" for name, total in ranking),
        "",
        "![Revenue by region](chart.png)",
    ]
    return "\n".join(lines) + "\n"

import csv
from collections import Counter

from stepwell import Context, ToolError, tool


@tool
def total_sales(ctx: Context, source: str) -> dict[str, int]:
    """Add up the units sold in each region, from a CSV file with `region` and `units` columns."""
    file = ctx.artifacts.read(source)
    if file is None:
        raise ToolError(f"There is no file {source!r}. Call list_files to see what there is.")
    totals: Counter[str] = Counter()
    for row in csv.DictReader(file.text.splitlines()):
        totals[row["region"]] += int(row["units"])
    return dict(totals)

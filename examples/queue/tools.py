from stepwell import Context, tool


@tool
def invoice(ctx: Context, customer: int, hours: int) -> int:
    """Write a customer's invoice, and give its total."""
    total = hours * 90
    ctx.artifacts.write("invoice.md", f"# Customer {customer}\n\n{hours} hours: {total} EUR\n")
    return total

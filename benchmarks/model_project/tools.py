from stepwell import tool


@tool
def count_down(number: int) -> int:
    """Give the number before this one."""
    return number - 1

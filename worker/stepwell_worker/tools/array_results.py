"""The values of NumPy and pandas in a tool's result.

Neither is imported here: a value of theirs can exist only if the tool has imported them.
"""

import sys
from collections.abc import Iterable
from typing import Any


class Items:
    """What becomes an array. It is read lazily, so that its length can be refused first."""

    def __init__(self, values: Iterable[Any], length: int) -> None:
        self.values, self.length = values, length


class Members:
    """What becomes an object. Unlike a dict it keeps a repeated label, so that none is lost."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]], length: int) -> None:
        self.pairs, self.length = pairs, length


def unpacked(value: Any) -> Any:
    """One level of `value` in plainer terms, or `value` itself if it is from neither library."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    # Another thread may be half-way through importing one, hence the defaults.
    if isinstance(value, getattr(numpy, "generic", ())):
        return _from_scalar(numpy, value)
    if isinstance(value, getattr(numpy, "ndarray", ())):
        return _from_array(numpy, value)
    if pandas and any(
        kind.__module__.partition(".")[0] == "pandas" for kind in type(value).__mro__
    ):
        return _from_pandas(pandas, value)
    return value


def _from_scalar(numpy: Any, value: Any) -> Any:
    if isinstance(value, numpy.floating):
        return float(value)
    if isinstance(value, numpy.void) and value.dtype.names:
        return Members(zip(value.dtype.names, value, strict=True), len(value))
    item = value.item()
    # For a unit finer than Python's, `item` gives a bare count.
    if isinstance(value, numpy.datetime64) and isinstance(item, int):
        return str(value)
    if isinstance(value, numpy.timedelta64) and isinstance(item, int):
        micro = value.astype("timedelta64[us]")
        is_exact = numpy.datetime_data(value.dtype)[0] not in ("Y", "M") and micro == value
        return micro.item() if is_exact else str(value)
    return value if isinstance(item, numpy.generic) else item


def _from_array(numpy: Any, value: Any) -> Any:
    if value.ndim:
        # The rows of a matrix are matrices again, without end.
        return Items(value.A if isinstance(value, numpy.matrix) else value, len(value))
    item = value[()]
    return None if isinstance(item, numpy.ndarray) and item.ndim == 0 else item  # It is masked.


def _from_pandas(pandas: Any, value: Any) -> Any:
    if value is pandas.NaT or value is pandas.NA:
        return None
    if isinstance(value, pandas.Period | pandas.Interval):
        return str(value)
    if isinstance(value, pandas.Series):
        return Members(value.items(), len(value))
    if isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return Items(value, len(value))
    if isinstance(value, pandas.DataFrame):
        return _rows(pandas, value)
    return value


def _rows(pandas: Any, frame: Any) -> Items:
    """An index that is more than row numbers is data, so it becomes columns."""
    if frame.index.name is not None or not pandas.api.types.is_integer_dtype(frame.index):
        is_column = all(name in frame.columns for name in frame.index.names)
        frame = frame.reset_index(drop=is_column, allow_duplicates=True)
    labels = list(frame.columns)
    rows = frame.itertuples(name=None)
    return Items(
        (Members(zip(labels, row[1:], strict=True), len(labels)) for row in rows), len(frame)
    )

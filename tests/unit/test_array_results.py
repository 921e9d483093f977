import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.results import to_json

SALES = pd.DataFrame({"region": ["n", "s", "n"], "amount": [1, 2, 3], "rate": [0.5, None, 1.0]})


class Stats(BaseModel):
    values: dict


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.bool_(True), np.int8(-1), np.uint64(2**64 - 1)], [True, -1, 2**64 - 1]),
        ([np.float16(0.5), np.float32(1.5), np.longdouble(2)], [0.5, 1.5, 2.0]),
        ([np.float32("nan"), np.float64("inf"), np.str_("a")], [None, None, "a"]),
        ({np.int64(1): np.array(2), np.bool_(False): np.array([])}, {"1": 2, "false": []}),
        (np.array([[1, 2], [3, 4]], np.float32), [[1.0, 2.0], [3.0, 4.0]]),
        (np.array([[1, 2]]).view(np.matrix), [[1, 2]]),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
        (np.array([(1, "a")], [("id", "i4"), ("tag", "U1")]), [{"id": 1, "tag": "a"}]),
        (np.array(["2031-02-03", "NaT"], "M8[D]"), ["2031-02-03", None]),
        (np.datetime64("2031-02-03T04:05:06.000000007"), "2031-02-03T04:05:06.000000007"),
        (np.array([90 * 10**9, "NaT"], "m8[ns]"), ["PT1M30S", None]),
        (Stats(values={"ok": np.bool_(True), "at": pd.NaT}), {"values": {"ok": True, "at": None}}),
        ([pd.NaT, pd.NA, pd.Timedelta(seconds=90)], [None, None, "PT1M30S"]),
        ([pd.Timestamp("2031-02-03"), pd.Period("2031-02")], ["2031-02-03T00:00:00", "2031-02"]),
        (pd.to_datetime(["2031-02-03", None]), ["2031-02-03T00:00:00", None]),
        (
            [pd.array([1, None]), pd.Categorical(["a"]), SALES.region.unique()],
            [[1, None], ["a"], ["n", "s"]],
        ),
        (SALES.groupby("region").amount.sum(), {"n": 4, "s": 2}),
        (SALES[SALES.amount == 2], [{"region": "s", "amount": 2, "rate": None}]),
        (SALES.groupby("region")[["amount"]].sum()[:1], [{"region": "n", "amount": 4}]),
        (SALES[["amount"]].describe()[:1], [{"index": "count", "amount": 3.0}]),
        (SALES[["amount"]].set_index("amount", drop=False)[:1], [{"amount": 1}]),
    ],
)
def test_they_become_plain_json(value, expected):
    assert repr(to_json(value)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.broadcast_to(0, (10**6, 10**6)), "2 MiB"),
        (np.empty((10**12, 0)), "2 MiB"),
        (pd.RangeIndex(10**12), "2 MiB"),
        (np.array([1, object()]), "result[1] is of type object"),
        (pd.Series([1, 2], ["a", "a"]), "two keys that are both 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "result[0] has two keys that are both 'a'"),
        (SALES.groupby("region"), "is of type DataFrameGroupBy"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_be_lost_or_too_large_is_refused(value, message):
    with pytest.raises(StepwellError) as refusal:
        to_json(value)
    assert message in refusal.value.message


def test_neither_library_is_imported_for_a_result():
    program = (
        "import sys, uuid; from stepwell_worker.tools.results import to_json; "
        "to_json(uuid.uuid4()); "
        "sys.exit(bool({'numpy', 'pandas'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_duration_that_python_cannot_hold_keeps_its_unit():
    given = [np.timedelta64(*each) for each in ((2000, "ns"), (1500, "ns"), (1, "M"))]
    assert to_json(given) == ["PT0.000002S", "1500 nanoseconds", "1 months"]

import dataclasses
import datetime as dt
import enum
import itertools
import uuid
from collections import Counter, namedtuple
from decimal import Decimal
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel, HttpUrl, SecretStr

from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.results import to_json

TAG = {"encoding": "base64", "data": "/wA="}


class Colour(enum.StrEnum):
    RED = "red"


class Upload(BaseModel):
    body: bytes = b"\xff\x00"
    link: HttpUrl = HttpUrl("https://example.com/a")
    key: SecretStr = SecretStr("hidden")


@dataclasses.dataclass
class Box:
    item: object


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("a\0b", "a\0b"),
        ({"avg": float("nan"), "max": -float("inf")}, {"avg": None, "max": None}),
        ([2**64 - 1, -(2**63), True, None], [2**64 - 1, -(2**63), True, None]),
        (Box([{"a": bytearray(b"\xff\x00")}]), {"item": [{"a": TAG}]}),
        (Upload(), {"body": TAG, "link": "https://example.com/a", "key": "**********"}),
        ([Decimal("0.10"), Decimal("NaN")], ["0.10", None]),
        (dt.datetime(2024, 5, 6, 7, tzinfo=dt.UTC), "2024-05-06T07:00:00+00:00"),
        (dt.timedelta(seconds=90), "PT1M30S"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ((Colour.RED, PurePosixPath("a/b"), {"b", "a"}), ["red", "a/b", ["a", "b"]]),
        (namedtuple("Point", "x y")(1, 2), [1, 2]),
        (Counter([1, 1, None, dt.date(2024, 5, 6)]), {"1": 2, "null": 1, "2024-05-06": 1}),
        ([[1]] * 2, [[1], [1]]),
    ],
)
def test_results_become_plain_json(value, expected):
    assert repr(to_json(value)) == repr(expected)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def cyclic():
    box = Box([])
    box.item.append(box)
    return box


def doubling():
    value = ["x" * 1000]
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "ok\ud83e", "result has a lone surrogate (U+D83E) at character 3"),
        (lambda: {"a": {"\ud83e": 1}}, "result['a'] has a key that has a lone surrogate"),
        (lambda: {"ids": [1, 2**64]}, "result['ids'][1] is an integer of more than 64 bits"),
        (lambda: -(2**63) - 1, "64 bits"),
        (cyclic, "result['item'][0] contains itself"),
        (lambda: nested(101), "more than 100 deep"),
        (lambda: {1: "a", "1": "b"}, "two keys that are both '1'"),
        (lambda: {(1, 2): "a"}, "a key of type tuple"),
        (lambda: [object()], "result[0] is of type object"),
        (itertools.count, "is of type count"),
        (lambda: Box, "is of type type"),
        (lambda: range(10**12), "2 MiB"),
        (lambda: range(10**30), "2 MiB"),
        (doubling, "2 MiB"),
        (lambda: bytes(1_600_000), "2 MiB"),
        (lambda: "\0" * 400_000, "2 MiB"),
        (lambda: [-1.2345678901234567e-100] * 90_000, "2 MiB"),
    ],
)
def test_what_cannot_be_stored_is_refused_with_its_place(make, message):
    with pytest.raises(StepwellError) as refusal:
        to_json(make())
    assert refusal.value.code == "tool.invalid_result"
    assert message in refusal.value.message
    assert len(codec.dumps(refusal.value.message)) < 400


def test_the_limits_are_exact():
    assert to_json(nested(100)) == nested(100)
    assert len(codec.dumps(to_json("x" * (limits.RESULT_BYTES - 2)))) == limits.RESULT_BYTES
    with pytest.raises(StepwellError, match="2 MiB"):
        to_json("x" * (limits.RESULT_BYTES - 1))

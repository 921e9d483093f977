"""What a type accepts as JSON a tool accepts, and what a tool returns a tool of that type takes."""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import random
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import pydantic
import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    Strict,
    TypeAdapter,
    create_model,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from stepwell_store.protocol import codec
from stepwell_store.protocol.errors import StepwellError
from stepwell_worker.tools.declaration import tool, tool_of
from stepwell_worker.tools.results import to_json


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Order(BaseModel):
    model_config = ConfigDict(strict=True)
    colour: Colour
    due: dt.date
    count: int = 1
    scan: bytes | int = 0


def take(hint, value, **others):
    def function(value, rows: int = 10, data: bytes = b""):
        return (value, rows, data) if others else value

    function.__annotations__["value"] = hint
    return tool_of(tool(function)).bind(None, {"value": value, **others})()


ORDER = {"colour": "red", "due": "2031-02-03"}


def test_a_strict_model_is_taken_beside_lax_arguments_nulls_and_bytes():
    order = Order(colour=Colour.RED, due=dt.date(2031, 2, 3))
    assert take(Order, ORDER) == order
    assert take(Order, ORDER, rows="2", data=None) == (order, 2, b"")
    assert take(Order, ORDER, rows=None, data=codec.tag(b"\xff")) == (order, 10, b"\xff")
    assert take(Order, ORDER | {"scan": codec.tag(b"\xff")}).scan == b"\xff"


@pytest.mark.parametrize("scan", [0, codec.tag(b"\xff")])
@pytest.mark.parametrize("count", ["2", "two"])
def test_a_strict_model_stays_strict_and_only_its_real_fault_is_named(count, scan):
    with pytest.raises(StepwellError, match=r"for function: 'value\.count' [^;]*\. It takes"):
        take(Order, ORDER | {"count": count, "scan": scan})


def test_a_union_prefers_the_type_that_needs_no_conversion():
    assert take(Order | dict, ORDER) == ORDER
    assert take(dt.date | str, "2031-02-03") == "2031-02-03"


def test_a_field_goes_by_its_alias_or_its_name():
    class User(BaseModel):
        user_name: str = Field("nobody", alias="userName")

    assert take(User, {"userName": "a"}).user_name == "a"
    assert take(User, {"user_name": "b"}).user_name == "b"
    assert take(User, {"user_name": 5}).user_name == "nobody"  # As any unknown key: ignored.


def test_an_argument_goes_by_its_aliases_alone():
    hint = Annotated[int, Field(validation_alias=AliasChoices("value", AliasPath("page", "size")))]

    def function(size: hint = 0):
        return size

    bind = tool_of(tool(function)).bind
    assert [bind(None, given)() for given in ({"value": 1}, {"page": {"size": 2}})] == [1, 2]
    for name in "size", "field 0":
        with pytest.raises(StepwellError, match=f"'{name}' is unknown"):
            bind(None, {name: 3})


def test_a_dataclass_is_taken_as_pydantic_takes_it():
    @dataclasses.dataclass
    class Box:
        width: int
        area: int = dataclasses.field(init=False)

        def __post_init__(self):
            self.area = self.width**2

    assert take(Box, to_json(Box(2)) | {"colour": "red"}) == Box(2)


SEEDS = 2
KEYS = [
    (str, ["", "5", "null", "é 🦊\0"]),
    (int, [0, -(2**63), 2**64 - 1]),
    (bool, [True, False]),
    (dt.date, [dt.date(2031, 2, 3), dt.date.min]),
    (uuid.UUID, [uuid.UUID(int=1), uuid.UUID(int=2**127)]),
    (Colour, list(Colour)),
    (Level, list(Level)),
]
SCALARS = [
    *KEYS,
    (float, [0.1, -0.0, 3.0, 1e300]),
    (Decimal, [Decimal("0.10"), Decimal("1E+30")]),
    (Fraction, [Fraction(1, 3)]),
    (dt.datetime, [dt.datetime(2031, 2, 3), dt.datetime(2031, 2, 3, 4, 5, 6, 7, dt.UTC)]),
    (dt.time, [dt.time(), dt.time(4, 5, 6, 7, dt.timezone(dt.timedelta(hours=-3)))]),
    (dt.timedelta, [dt.timedelta(), dt.timedelta(days=-400, microseconds=1)]),
    (Path, [Path("a/b.txt")]),
    (HttpUrl, [HttpUrl("https://example.com/a?b=c")]),
    (ipaddress.IPv4Address, [ipaddress.IPv4Address("192.0.2.1")]),
    (ipaddress.IPv6Network, [ipaddress.IPv6Network("2001:db8::/32")]),
    (Literal["a", 1], ["a", 1]),
    (Annotated[dt.date, Strict()], [dt.date(2031, 2, 3)]),
    (pydantic.StrictInt, [7]),
]
BYTES = (bytes, [b"", b"text", b"\xff\x00"])


def generate(rng, depth, scalars):
    """A type, and a function that makes a value of it."""
    if depth == 0 or rng.random() < 0.1:
        hint, values = rng.choice(scalars)
        return hint, lambda: rng.choice(values)
    (one, make_one), (two, make_two) = (generate(rng, depth - 1, scalars) for _ in range(2))
    key, keys = rng.choice(KEYS)
    name, fields = f"Type{rng.getrandbits(40)}", {"first_part": one, "second_part": two}
    config = ConfigDict(strict=rng.random() < 0.7, extra=rng.choice(["ignore", "forbid"]))

    def record(kind):
        return kind, lambda: kind(first_part=make_one(), second_part=make_two())

    def several(make):
        return [make() for _ in range(rng.randrange(3))]

    match rng.randrange(13):
        case 0:
            return list[one], lambda: several(make_one)
        case 1:
            return tuple[one, two], lambda: (make_one(), make_two())
        case 2:
            return dict[key, one], lambda: dict(several(lambda: (rng.choice(keys), make_one())))
        case 3:
            kind = rng.choice([set, frozenset])
            return kind[key], lambda: kind(several(lambda: rng.choice(keys)))
        case 4:
            return one | None, lambda: rng.choice([None, make_one()])
        case 5:
            return collections.deque[one], lambda: collections.deque(several(make_one))
        case 6:
            return record(dataclasses.make_dataclass(name, fields.items()))
        case 7:
            plain = dataclasses.make_dataclass(name, fields.items())
            return record(pydantic.dataclasses.dataclass(plain, config=config))
        case 8:
            return record(TypedDict(name, fields))
        case 9:
            return record(NamedTuple(name, fields.items()))
        case 10:
            config["alias_generator"] = to_camel
            model = create_model(name, __config__=config, **fields)
            return model, lambda: model.model_construct(firstPart=make_one(), secondPart=make_two())
    model = create_model(name, __config__=config, **fields)
    return model, lambda: model.model_construct(first_part=make_one(), second_part=make_two())


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_a_tool_returns_a_tool_of_that_type_takes(seed):
    rng = random.Random(seed)
    for _ in range(60):
        hint, make = generate(rng, 3, SCALARS + [BYTES] * 3)
        value = make()
        stored = codec.loads(codec.dumps(to_json(value)))
        assert take(hint, stored) == value, stored


@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_a_type_accepts_as_json_a_tool_accepts(seed):
    rng = random.Random(seed)
    compared = 0
    for _ in range(40):
        hint, make = generate(rng, 3, SCALARS)
        adapter = TypeAdapter(hint)
        text = adapter.dump_json(make(), by_alias=True)
        try:
            expected = adapter.validate_json(text)
        except pydantic.ValidationError:
            continue
        assert take(hint, codec.loads(text)) == expected, text
        compared += 1
    assert compared > 30

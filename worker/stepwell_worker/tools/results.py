"""What a tool returns, as JSON that can be stored exactly."""

import dataclasses
import datetime
import ipaddress
import math
import numbers
from collections import deque
from collections.abc import Iterable, Mapping, Set, ValuesView
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple, NoReturn

from pydantic import BaseModel, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_jsonable_python

from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.codec import Json, JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_worker.tools.array_results import Items, Members, unpacked

_INTEGERS = range(-(2**63), 2**64)
# No value's JSON is longer than this many times what the walk charges for it.
_WORST_GROWTH = 16
_PLACES_SHOWN = 12
_FEW_MEMBERS = 32
_SHORT_TEXT = 1024
_NETWORKS = ipaddress.IPv4Network | ipaddress.IPv6Network


class Subject(NamedTuple):
    """What a value is, for the message that refuses it."""

    title: str
    name: str
    code: Code
    most_bytes: int = limits.RESULT_BYTES


RESULT = Subject("The tool's result", "result", Code.TOOL_INVALID_RESULT)


def to_json(value: object, subject: Subject = RESULT) -> Json:
    """A copy of `value` made of plain JSON values only, with bytes tagged."""
    if type(value) is dict and _is_small_and_flat(copy := value.copy()):
        return copy
    walk = _Walk(subject)
    try:
        plain = walk.convert(value)
    except _Unstorable as refusal:
        raise refusal.as_error(subject) from None
    could_be_too_large = walk.least_bytes * _WORST_GROWTH > subject.most_bytes
    if could_be_too_large and len(codec.dumps(plain)) > subject.most_bytes:
        _too_large(subject)
    return plain


def _is_small_and_flat(members: dict[Any, Any]) -> bool:
    """Most arguments and results are, and a walk would take ten times as long to say so."""
    if len(members) > _FEW_MEMBERS:
        return False
    for key, item in members.items():
        if not (type(key) is str and key.isascii() and len(key) < _SHORT_TEXT):
            return False
        if (kind := type(item)) is str:
            if not (item.isascii() and len(item) < _SHORT_TEXT):
                return False
        elif not ((kind is int and item in _INTEGERS) or kind is bool or item is None):
            return False
    return True


class _Unstorable(Exception):
    """Gathers its place on the way out, so that a good result pays nothing to track one."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.places: list[str] = []

    def as_error(self, subject: Subject) -> StepwellError:
        place = "".join(self.places[::-1][:_PLACES_SHOWN])
        more = "…" if len(self.places) > _PLACES_SHOWN else ""
        return StepwellError(
            subject.code,
            f"{subject.title} cannot be stored: {subject.name}{place}{more} {self.problem}.",
        )


class _Walk:
    """Counts the least that the JSON will take, so that a flood is refused before it is read."""

    __slots__ = ("_open", "_subject", "least_bytes")

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self.least_bytes = 0
        self._open: set[int] = set()

    def convert(self, value: Any) -> Json:
        kind = type(value)
        if kind is str:
            return self._text(value)
        if kind is int:
            if value not in _INTEGERS:
                raise _Unstorable("is an integer of more than 64 bits. Return it as a string")
            return value
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else None
        if kind is dict:
            return self._object(value.items(), len(value), value)
        if kind is list or kind is tuple:
            return self._array(value, len(value), value)
        return self._other(value)

    def _other(self, value: Any) -> Json:
        if isinstance(value, Enum):
            return self.convert(value.value)
        if isinstance(value, bytes | bytearray | memoryview):
            view = memoryview(value)
            self._charge(view.nbytes * 4 // 3 + 30)
            return codec.tag(view.tobytes())
        if isinstance(value, BaseModel):
            return self.convert(_dumped(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
            return self._object(fields, len(fields), value)
        if isinstance(value, Mapping):
            return self._object(value.items(), len(value), value)
        if isinstance(value, range):
            # Its length may be past what `len` can give; this much is already too large.
            value = value[: self._subject.most_bytes]
        if isinstance(value, list | tuple | deque | range | ValuesView | Set):
            ordered = _sorted(value) if isinstance(value, set | frozenset) else value
            return self._array(ordered, len(value), value)
        plainer = unpacked(value)
        if isinstance(plainer, Items):
            return self._array(plainer.values, plainer.length, value)
        if isinstance(plainer, Members):
            return self._object(plainer.pairs, plainer.length, value)
        return self.convert(_scalar(value) if plainer is value else plainer)

    def _text(self, text: str) -> str:
        self._charge(len(text))
        if not text.isascii():
            try:
                text.encode()
            except UnicodeEncodeError as error:
                raise _Unstorable(
                    f"has a lone surrogate (U+{ord(text[error.start]):04X}) at character "
                    f"{error.start + 1:,}, which UTF-8 cannot hold. Remove it, or return bytes"
                ) from None
        return text

    def _array(self, items: Iterable[Any], length: int, source: object) -> list[Json]:
        self._enter(source, 2 * length)
        plain: list[Json] = []
        try:
            for item in items:
                plain.append(self.convert(item))
        except _Unstorable as refusal:
            refusal.places.append(f"[{len(plain)}]")
            raise
        self._open.remove(id(source))
        return plain

    def _object(
        self, members: Iterable[tuple[Any, Any]], length: int, source: object
    ) -> JsonObject:
        self._enter(source, 5 * length)
        plain: JsonObject = {}
        for key, item in members:
            name = self._key(key)
            if name in plain:
                raise _Unstorable(f"has two keys that are both {quoted(name, 60)} in JSON")
            try:
                plain[name] = self.convert(item)
            except _Unstorable as refusal:
                refusal.places.append(f"[{quoted(name, 60)}]")
                raise
        self._open.remove(id(source))
        return plain

    def _key(self, key: object) -> str:
        try:
            name = self.convert(key)
        except _Unstorable as refusal:
            raise _Unstorable(f"has a key that {refusal.problem}") from None
        if isinstance(name, str):
            return name
        if isinstance(name, dict | list) or (name is None and key is not None):
            raise _Unstorable(f"has a key of type {type(key).__name__}. Use strings as keys")
        return self._text(codec.dumps(name).decode())

    def _enter(self, container: object, least_bytes: int) -> None:
        if id(container) in self._open:
            raise _Unstorable("contains itself. Break the cycle")
        if len(self._open) == limits.JSON_DEPTH:
            raise _Unstorable(f"is nested more than {limits.JSON_DEPTH} deep. Flatten it")
        self._open.add(id(container))
        self._charge(least_bytes)

    def _charge(self, least_bytes: int) -> None:
        self.least_bytes += least_bytes
        if self.least_bytes > self._subject.most_bytes:
            _too_large(self._subject)


def _sorted(items: Iterable[Any]) -> Iterable[Any]:
    """A set in one order on every attempt, if its members have an order."""
    try:
        return sorted(items)
    except TypeError:
        return items


def _dumped(model: BaseModel) -> object:
    try:
        # Python mode leaves bytes as bytes, for the walk to tag.
        return model.model_dump()
    except (ValueError, RecursionError) as error:
        raise _Unstorable(
            f"is a {type(model).__name__} that pydantic cannot dump: {quoted(str(error))}"
        ) from None


def _scalar(value: object) -> object:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, Decimal):
        return str(value) if value.is_finite() else None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, PurePath | SecretStr | SecretBytes | _NETWORKS):
        return str(value)
    # Durations, UUIDs, URLs and addresses. An iterator is kept from pydantic, as it may never end.
    if not isinstance(value, Iterable):
        try:
            return to_jsonable_python(value)
        except PydanticSerializationError:
            pass
    raise _Unstorable(
        f"is of type {type(value).__name__}, which has no JSON form. "
        "Convert it to a dict, list, string, number or bytes"
    )


def _too_large(subject: Subject) -> NoReturn:
    verb = "return" if subject.name == "result" else "pass"
    raise StepwellError(
        subject.code,
        f"{subject.title} is more than {subject.most_bytes // limits.MIB} MiB as JSON. "
        f"Write the data to files with ctx.artifacts.write, and {verb} their paths.",
    )

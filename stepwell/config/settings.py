"""A project's `stepwell.toml`."""

import difflib
import re
import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
)
from pydantic_core import ErrorDetails

from stepwell.config.ages import seconds_of
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.rates import parse_rate

FILE_NAME = "stepwell.toml"


def _keyword(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _module(name: str) -> str:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{quoted(name)} is not a module's name; write it as `import` takes it")
    return name


def _http_url(text: str) -> str:
    try:
        AnyHttpUrl(text)
    except ValidationError:
        raise ValueError("it must be a URL that starts with http:// or https://") from None
    return text


def _origin(text: str) -> str:
    """The origin as a browser sends it: lower case, with no default port and no slash."""
    url = AnyHttpUrl(_http_url(text))
    if url.path != "/" or url.query or url.fragment or url.username or url.password or "*" in text:
        raise ValueError("it must be one origin with no path, such as http://localhost:3000")
    return str(url).removesuffix("/")


def _glob(pattern: str) -> str:
    try:
        compile_glob(pattern)
    except StepwellError as error:
        raise ValueError(error.message.removesuffix(".")) from None
    return pattern


def _provider(name: str) -> str:
    from stepwell_worker.plans.model import catalog

    if not catalog.may_exist(name):
        raise ValueError(catalog.unknown_provider(name))
    return name


def _rate(given: object) -> object:
    parse_rate(given)
    return given


def _age(given: object) -> object:
    if not (isinstance(given, str) and (seconds_of(given) or 0) >= 1):
        raise ValueError('it must be a number and s, m, h, d or w, such as "30d", from "1s" up')
    return given


def _bucket_url(text: str) -> str:
    # The value is not quoted, since it may have a key in it.
    found = re.fullmatch(r"(?i:s3)://([A-Za-z0-9][\w.-]+)((?:/[\w.=+ -]+)*)/?", text)
    if not found or {".", ".."} & set(found[2].split("/")):
        raise ValueError(
            "it must be s3://bucket or s3://bucket/prefix, of letters, digits, spaces and "
            ". _ - = +. The keys and the endpoint go in AWS_* variables"
        )
    return f"s3://{found[1]}{found[2]}"


def _variable(name: str) -> str:
    # The value is not quoted, since the usual mistake is to write the key itself.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[A-Za-z_][A-Za-z0-9_]{0,29}", name):
        raise ValueError("it must be a variable's name, such as TEAM_API_KEY, and not the key")
    return name


class _CommonSettings(BaseModel):
    """The part of pydantic-ai's settings that can be checked without importing it."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    max_tokens: int = Field(default=1, ge=1)
    timeout: float = Field(default=1, gt=0)
    request_timeout: float = Field(default=1, gt=0)
    first_event_timeout: float = Field(default=1, gt=0)
    temperature: float = 0
    top_p: float = 0
    top_k: int = 0
    seed: int = 0
    presence_penalty: float = 0
    frequency_penalty: float = 0
    parallel_tool_calls: bool = True
    stop_sequences: list[str] = []
    logit_bias: dict[str, int] = {}
    extra_headers: dict[str, str] = {}
    extra_body: dict[str, JsonValue] = {}
    cache: JsonValue = None
    thinking: JsonValue = None


def _request_settings(given: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """A worker checks the rest, against the provider's own, before its first request."""
    _CommonSettings.model_validate(given)
    for name in given.keys() - _CommonSettings.model_fields.keys():
        if close := difflib.get_close_matches(name.lower(), _CommonSettings.model_fields, 1, 0.85):
            raise ValueError(f"there is no setting {quoted(name)}; write {quoted(close[0])}")
    return given


_Keyword = BeforeValidator(_keyword)
_ExtraTool = Annotated[Literal["delete_file", "move_file", "search_files"], _Keyword]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, str_strip_whitespace=True)


class ArtifactSettings(_Table):
    access: Annotated[Literal["read-write", "read-only", "off"], _Keyword] = "read-write"
    max_write_bytes: int = Field(default=limits.WRITE_BYTES, ge=1, le=limits.WRITE_BYTES_CEILING)
    max_file_bytes: int = Field(default=limits.FILE_BYTES, ge=1, le=2**50)
    extra_tools: list[_ExtraTool] = []


class RunSettings(_Table):
    lease_seconds: float = Field(default=10.0, gt=0, le=86_400, allow_inf_nan=False)


class EventSettings(_Table):
    stream_bytes: int = Field(default=64 * limits.MIB, ge=limits.KIB)


class ApiSettings(_Table):
    cors_origins: list[Annotated[str, AfterValidator(_origin)]] = []


class ApprovalSettings(_Table):
    paths: list[Annotated[str, AfterValidator(_glob)]] = []
    timeout_seconds: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class TenantSettings(_Table):
    max_running: int | None = Field(default=None, ge=1, lt=2**30)


class RetentionSettings(_Table):
    idle: Annotated[str, BeforeValidator(_age)] | None = None

    @property
    def idle_seconds(self) -> float | None:
        return seconds_of(self.idle) if self.idle else None


class StorageSettings(_Table):
    url: Annotated[str, AfterValidator(_bucket_url)]
    grace: Annotated[str, BeforeValidator(_age)] = "35d"

    @property
    def grace_seconds(self) -> float:
        return seconds_of(self.grace) or 0


class ModelSettings(_Table):
    provider: Annotated[str, _Keyword, AfterValidator(_provider)] = "openai"
    name: str = Field(min_length=1)
    base_url: Annotated[str, AfterValidator(_http_url)] | None = None
    instructions: str | None = None
    max_turns_per_run: int = Field(default=25, ge=1)
    api_key_env: Annotated[str, AfterValidator(_variable)] | None = None
    context_tokens: int | None = Field(default=None, ge=1)
    settings: Annotated[dict[str, JsonValue], AfterValidator(_request_settings)] = {}
    rate: Annotated[str, BeforeValidator(_rate)] | None = None
    concurrency: int | None = Field(default=None, ge=1, lt=2**30)


class ProjectSettings(_Table):
    """`tools` is None when the file leaves it out: then `tools` is imported, if it exists."""

    tools: list[Annotated[str, AfterValidator(_module)]] | None = None
    artifacts: ArtifactSettings = ArtifactSettings()
    runs: RunSettings = RunSettings()
    events: EventSettings = EventSettings()
    api: ApiSettings = ApiSettings()
    approvals: ApprovalSettings = ApprovalSettings()
    tenants: TenantSettings = TenantSettings()
    retention: RetentionSettings = RetentionSettings()
    storage: StorageSettings | None = None
    model: ModelSettings | None = None
    models: dict[str, ModelSettings] = {}


def load_settings(project: Path) -> ProjectSettings:
    """Read a project's settings, or raise `config.invalid` naming every key at fault."""
    path = project / FILE_NAME
    text = _read(path)
    try:
        return ProjectSettings.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        problem = f"{path} is not valid TOML: {error}."
    except ValidationError as error:
        problem = " ".join(
            f"{FILE_NAME if index else path}:{_line_of(text, detail['loc'])}: {_describe(detail)}"
            for index, detail in enumerate(error.errors()[:10])
        )
    raise StepwellError(Code.CONFIG_INVALID, problem)


def _line_of(text: str, place: Sequence[str | int]) -> int:
    """Where a key is set or, if it is missing, its table begins.

    tomllib keeps no positions, so this looks for the shortest start of the file that has the key.
    """
    lines = text.split("\n")

    def depth(count: int) -> int:
        found: Any = {}
        for end in range(count, len(lines) + 1):  # A value may go on for several lines.
            with suppress(tomllib.TOMLDecodeError):
                found = tomllib.loads("\n".join(lines[:end]))
                break
        for reached, key in enumerate(place):
            try:
                found = found[key]
            except (LookupError, TypeError):
                return reached
        return len(place)

    return bisect_left(range(len(lines)), depth(len(lines)), lo=1, key=depth)


def _read(path: Path) -> str:
    try:
        if not path.parent.is_dir():
            problem = f"The project {path.parent} is not a folder. Point --project at one."
        elif found := _find(path):
            return found.read_text(encoding="utf-8-sig")
        else:
            return ""
    except OSError as error:
        problem = f"{path} cannot be read: {error.strerror}."
    except UnicodeDecodeError:
        problem = f"{path} is not UTF-8 text. Save it as UTF-8."
    raise StepwellError(Code.CONFIG_INVALID, problem)


def _find(path: Path) -> Path | None:
    """The file in any letter case, so that a project made on macOS keeps its settings on Linux."""
    matches = [entry for entry in path.parent.iterdir() if entry.name.lower() == path.name]
    return path if path in matches else min(matches, default=None)


def _describe(detail: ErrorDetails) -> str:
    key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in detail["loc"])[1:]
    match detail["type"]:
        case "extra_forbidden":
            return f"Unknown key {quoted(key)}. {_suggest(key)}"
        case "missing":
            return f"The key {quoted(key)} is missing. Add it."
        case "model_type":
            return f"{quoted(key)} must be a table. Start it with the line [{key}]."
    problem = detail["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"Bad value for {quoted(key)}: {problem}."


def _suggest(key: str) -> str:
    """Name the likeliest key, in any table, since a right name under a wrong heading is common."""
    known = {full.rpartition(".")[2]: full for full in _keys(ProjectSettings)}
    table, _, name = key.rpartition(".")
    if table == "model" or table.startswith("models."):
        known |= {each: f"{table}.settings.{each}" for each in _CommonSettings.model_fields}
        known |= {each: f"{table}.{each}" for each in ModelSettings.model_fields}
    if close := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7):
        meant = known[close[0]]
        if table and meant == "tools":
            return "Did you mean 'tools'? It goes above the first [table]."
        return f"Did you mean {quoted(meant)}?"
    siblings = [name for name, full in known.items() if full.rpartition(".")[0] == table]
    return f"Remove it, or use one of: {', '.join(siblings or known.values())}."


def _keys(table: type[_Table], prefix: str = "") -> list[str]:
    keys = []
    for name, field in table.model_fields.items():
        keys.append(prefix + name)
        for kind in (field.annotation, *get_args(field.annotation)):
            if kind in _Table.__subclasses__() and name != "models":
                keys += _keys(kind, f"{name}.")
    return keys

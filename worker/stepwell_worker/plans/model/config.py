"""Which model a project uses, and its key."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_store.protocol.messages import Limit
from stepwell_worker.plans.model import catalog

_SHORTEST_REAL_KEY = 20
# SDKs find credentials by themselves, such as AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN.
_SECRET_NAME = re.compile(r"(^|[_-])(key|token|secret|password|auth|authorization)($|[_-])", re.I)
_loaded: set[str] = set()


@dataclass(frozen=True)
class ModelConfig:
    """A model's table in stepwell.toml. The key comes from the worker's environment."""

    provider: str
    name: str
    base_url: str | None
    instructions: str | None
    max_turns_per_run: int
    context_tokens: int | None = None
    api_key_env: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)
    table: str = "model"
    rate: str | None = None
    concurrency: int | None = None

    @cached_property
    def limit(self) -> Limit:
        """Every model has one, since its provider may ask for a pause."""
        return Limit.of(self.table, self.rate, self.concurrency)

    @property
    def identity(self) -> str:
        """Reasoning and signatures go back only to the model that made them."""
        return f"{self.provider}:{self.name}"

    @property
    def host(self) -> str | None:
        return urlsplit(self.base_url or "").hostname

    @property
    def family(self) -> str:
        """`openai` for `openai-responses`."""
        return self.provider.partition("/")[0].partition("-")[0]

    @cached_property
    def key_variables(self) -> tuple[str, ...]:
        if self.api_key_env:
            return (self.api_key_env,)
        if self.provider in ("google-cloud", "openai-chatgpt", "openai-codex"):
            return ()  # The library signs in by itself.
        if self.family in catalog.KEY_VARIABLES and self.provider != "github-copilot":
            return catalog.KEY_VARIABLES[self.family]
        from pydantic_ai.providers import infer_provider_class

        return infer_provider_class(self.provider).credential_env_vars

    def key(self) -> str | None:
        """None leaves it to the provider's library."""
        names = self.key_variables
        for name in names:
            if key := os.environ.get(name, "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise StepwellError(
                        Code.MODEL_NOT_CONFIGURED,
                        f"{name} holds a character that no key has. Set it to the key alone.",
                    )
                return key
        if not self.api_key_env:
            if not names or self.provider in catalog.KEY_OPTIONAL:
                return None
            if self.base_url:
                return "no-key"  # A local server may need none, but the libraries insist on one.
        raise StepwellError(
            Code.MODEL_NOT_CONFIGURED,
            f"The worker has no key for {self.provider}. Set {names[0]} in its environment.",
        )

    def refusal(self, problem: str) -> StepwellError:
        """For a fault in its table."""
        return StepwellError(
            Code.MODEL_NOT_CONFIGURED,
            f"[{self.table}] in stepwell.toml cannot be used: {self.scrub(problem).rstrip('.')}. "
            "Mend it, restart the worker and resume the run.",
        )

    def scrub(self, text: str) -> str:
        """`text` without the credentials, which servers and libraries quote in their errors."""
        password = urlsplit(self.base_url or "").password or ""
        keys = [os.environ.get(name, "").strip() for name in self.key_variables]
        for name, value in (*os.environ.items(), *self.settings.get("extra_headers", {}).items()):
            if _SECRET_NAME.search(name) and len(value.strip()) >= 8:
                keys.append(value.strip().removeprefix("Bearer "))
        for secret in sorted([*keys, password, unquote(password)], key=len, reverse=True):
            if len(secret) > 3:  # A shorter one is a placeholder, and would match ordinary words.
                text = text.replace(secret, "[hidden]")
        for key in keys:
            if len(key) >= _SHORTEST_REAL_KEY:  # Servers also quote its ends, as sk-proj-a1***z9Yx.
                start, end = re.escape(key[:8]), re.escape(key[-4:])
                ends = rf"{start}[\w*.…-]*|[\w*.…-]{{0,200}}[*.…]{end}\b"
                text = re.sub(ends, "[hidden]", text)
        return text


@dataclass(frozen=True)
class Models:
    """A project's `[model]`, and its `[models.<name>]`."""

    default: ModelConfig | None = None
    named: Mapping[str, ModelConfig] = field(default_factory=dict)

    @classmethod
    def declared(cls, tables: JsonObject) -> "Models":
        """From the keys `model` and `models` of the project's settings."""
        named = {
            name: ModelConfig(**table, table=f"models.{name}")
            for name, table in tables["models"].items()
        }
        return cls(tables["model"] and ModelConfig(**tables["model"]), named)

    def __iter__(self) -> Iterator[ModelConfig]:
        return filter(None, (self.default, *self.named.values()))

    def find(self, name: str | None) -> ModelConfig | None:
        return self.default if name is None else self.named.get(name)

    def get(self, name: str | None) -> ModelConfig:
        config = self.find(name)
        if config is None:
            table = "[model]" if name is None else f"model {quoted(name)} under [models]"
            if self.named:
                table += f", only {', '.join(map(quoted, self.named))}"
            raise StepwellError(
                Code.MODEL_NOT_CONFIGURED,
                f"The worker's stepwell.toml has no {table}. Add it, and restart the worker.",
            )
        return config


def load_libraries(config: ModelConfig) -> None:
    """Imports what its provider needs, which takes seconds the first time."""
    if config.provider in _loaded:
        return
    extra = catalog.extra(config.provider)
    try:
        from pydantic_ai.providers import infer_provider_class

        infer_provider_class(config.provider)
        for name in (extra, config.provider.rpartition("/")[2]):
            if find_spec(module := f"pydantic_ai.models.{name.replace('-', '_')}"):
                import_module(module)
    except ImportError as error:
        cause = error.__cause__ if isinstance(error.__cause__, ImportError) else error
        raise StepwellError(
            Code.MODEL_NOT_CONFIGURED,
            f"The worker lacks the libraries for {config.provider} ({cause.name or cause}). "
            f'Run: pip install "pydantic-ai-slim[{extra}]>=2.82,<3"',
        ) from None
    except ValueError:
        raise StepwellError(
            Code.MODEL_NOT_CONFIGURED,
            f"In [{config.table}] of stepwell.toml, {catalog.unknown_provider(config.provider)}.",
        ) from None
    _loaded.add(config.provider)

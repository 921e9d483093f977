"""Which model a project uses, and its key."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from urllib.parse import unquote, urlsplit

from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted

KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}
_SHORTEST_REAL_KEY = 20


@dataclass(frozen=True)
class ModelConfig:
    """The `[model]` table of stepwell.toml. The key comes from the worker's environment."""

    provider: str
    name: str
    base_url: str | None
    instructions: str | None
    max_turns_per_run: int
    context_tokens: int | None = None

    @property
    def identity(self) -> str:
        """Reasoning and signatures go back only to the model that made them."""
        return f"{self.provider}:{self.name}"

    @property
    def host(self) -> str | None:
        return urlsplit(self.base_url or "").hostname

    def key(self) -> str:
        names = KEY_VARIABLES[self.provider]
        for name in names:
            if key := os.environ.get(name, "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise StepwellError(
                        Code.MODEL_NOT_CONFIGURED,
                        f"{name} holds a character that no key has. Set it to the key alone.",
                    )
                return key
        if self.base_url:
            return "no-key"  # A local server may need none, but the libraries insist on one.
        raise StepwellError(
            Code.MODEL_NOT_CONFIGURED,
            f"The worker has no key for {self.provider}. Set {names[0]} in its environment.",
        )

    def scrub(self, text: str) -> str:
        """`text` without the credentials, which servers and libraries quote in their errors."""
        password = urlsplit(self.base_url or "").password or ""
        keys = [os.environ.get(name, "").strip() for name in KEY_VARIABLES[self.provider]]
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
        named = {name: ModelConfig(**table) for name, table in tables["models"].items()}
        return cls(tables["model"] and ModelConfig(**tables["model"]), named)

    def __iter__(self) -> Iterator[ModelConfig]:
        return filter(None, (self.default, *self.named.values()))

    def get(self, name: str | None) -> ModelConfig:
        config = self.default if name is None else self.named.get(name)
        if config is None:
            table = "[model]" if name is None else f"model {quoted(name)} under [models]"
            raise StepwellError(
                Code.MODEL_NOT_CONFIGURED,
                f"The worker's stepwell.toml has no {table}. Add it, and restart the worker.",
            )
        return config


def load_libraries(config: ModelConfig) -> None:
    """Imports what its provider needs, which takes seconds the first time."""
    try:
        import_module(f"pydantic_ai.models.{config.provider}")
    except ImportError as error:
        raise StepwellError(
            Code.MODEL_NOT_CONFIGURED,
            f"The worker lacks the libraries for {config.provider} ({error.name or error}). "
            f'Run: pip install "pydantic-ai-slim[{config.provider}]>=2.82,<3"',
        ) from None

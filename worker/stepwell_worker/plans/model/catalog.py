"""What is known of pydantic-ai's providers without importing it, which takes seconds."""

import difflib
from importlib.util import find_spec
from pathlib import Path

from stepwell_store.protocol.errors import quoted

_ON_OPENAI_SDK = (
    "alibaba azure azure-responses cerebras cloudflare crusoe deepseek fireworks github "
    "github-copilot heroku litellm meta moonshotai nebius ollama openai openai-chat openai-chatgpt "
    "openai-codex openai-responses openrouter otari ovhcloud sambanova snowflake stav together "
    "vercel vllm zai"
)
_ON_OWN_SDK = "anthropic bedrock bedrock-mantle cohere google groq huggingface mistral xai"
# The extra of pydantic-ai-slim that each provider needs.
_EXTRAS = {
    **dict.fromkeys(_ON_OPENAI_SDK.split(), "openai"),
    **{name: name for name in _ON_OWN_SDK.split()},
    **dict.fromkeys(("google-cloud", "google-interactions"), "google"),
}
# By a provider's first word. Those that are left out name their own variables.
KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "google": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "cloudflare": ("CLOUDFLARE_API_TOKEN",),
    "gateway": ("PYDANTIC_AI_GATEWAY_API_KEY", "PAIG_API_KEY"),
    "github": ("GITHUB_API_KEY",),
    "ollama": ("OLLAMA_API_KEY",),
    "snowflake": ("SNOWFLAKE_TOKEN",),
    "vllm": ("VLLM_API_KEY",),
}
# These need no key, or have other credentials to fall back on.
KEY_OPTIONAL = ("bedrock", "bedrock-mantle", "google-cloud", "litellm", "ollama", "vllm")


def extra(provider: str) -> str:
    return _EXTRAS.get(provider.removeprefix("gateway/"), "openai")


def unknown_provider(provider: str) -> str:
    close = difflib.get_close_matches(provider.replace("gemini", "google"), _EXTRAS, n=1)
    advice = f"did you mean {quoted(close[0])}" if close else f"use {', '.join(sorted(_EXTRAS))}"
    return f"pydantic-ai has no provider {quoted(provider)}; {advice}"


def may_exist(provider: str) -> bool:
    """A newer pydantic-ai may name more than this module does, each in a file of its own."""
    if provider in _EXTRAS or provider.startswith("gateway/"):
        return True
    package = find_spec("pydantic_ai")
    folders = (package and package.submodule_search_locations) or ()
    files = [file for folder in folders for file in Path(folder, "providers").glob("[a-z]*.py")]
    return provider in (file.stem.replace("_", "-") for file in files)

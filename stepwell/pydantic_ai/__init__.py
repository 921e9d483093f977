"""pydantic-ai agents whose model requests and tool calls are a workflow's steps."""

from importlib.util import find_spec

if find_spec("pydantic_ai") is None:
    raise ModuleNotFoundError(
        'stepwell.pydantic_ai needs pydantic-ai. Run: pip install "stepwell[models]"',
        name="pydantic_ai",
    )

from stepwell.pydantic_ai.durability import StepwellDurability
from stepwell.pydantic_ai.tools import toolset

__all__ = ["StepwellDurability", "toolset"]

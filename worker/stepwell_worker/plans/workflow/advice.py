"""What to do about an exception in a workflow's body, where Python's own words do not say."""

import traceback
from types import FunctionType

from stepwell_worker.tools.declaration import is_tool, tool_of
from stepwell_worker.tools.registry import Registry


def advice_on(error: BaseException, registry: Registry) -> str | None:
    if name := _tool_called_directly(error, registry):
        return f"{name} is a tool, so call it as `await wf.call({name}, …)`."
    is_about_files = isinstance(error, AttributeError) and error.name == "artifacts"
    if is_about_files and type(getattr(error, "obj", None)).__name__ == "Workflow":
        return "A body has no files. Use them in a tool, or in a wf.step that takes `ctx`."
    return None


def _tool_called_directly(error: BaseException, registry: Registry) -> str | None:
    """One that raised the error, or refused its arguments."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames:
        return None
    codes = {frame.f_code for frame in frames}
    text = error.args[0] if isinstance(error, TypeError) and error.args else None
    refused = text.partition("() ")[0] if isinstance(text, str) else None
    # A unit test's registry knows only the tools that have been asked for.
    for each in [*frames[-1].f_globals.values(), *(tool.function for tool in registry.offered)]:
        if type(each) is not FunctionType or not is_tool(each) or tool_of(each).is_workflow:
            continue
        if each.__code__ in codes or each.__qualname__ == refused:
            return each.__name__
    return None

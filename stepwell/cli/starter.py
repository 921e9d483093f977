"""The files of a new project."""

from pathlib import Path

from stepwell_store.protocol.errors import Code, StepwellError

_SETTINGS = """\
# The modules in this folder that declare tools.
tools = ["tools"]

[artifacts]
# What the built-in file tools may do: "read-write", "read-only" or "off".
access = "read-write"

# For `stepwell run --message TEXT`. Install the provider's extra, as in stepwell[anthropic].
# [model]
# provider = "anthropic"
# name = "claude-sonnet-5-5"
# settings = { max_tokens = 8000 }
#
# Another, for the runs that give `--model local`.
# [models.local]
# provider = "ollama"
# name = "qwen3"
# base_url = "http://localhost:11434/v1"
"""

_TOOLS = '''\
from stepwell import Context, ToolError, tool


@tool
def add_task(ctx: Context, title: str) -> dict[str, int]:
    """Add a task to the end of tasks.md."""
    file = ctx.artifacts.read("tasks.md")
    if file is None:
        raise ToolError("Write tasks.md first.", code="tasks.no_list")
    text = f"{file.text}- {title}\\n"
    ctx.artifacts.write("tasks.md", text)
    return {"tasks": text.count("\\n- ")}
'''

_SCRIPT = """\
[
  {"type": "artifact.write", "files": [{"path": "tasks.md", "content": "# Tasks\\n"}]},
  {"type": "tool.call", "toolName": "add_task", "arguments": {"title": "Write a tool"}}
]
"""

_GITIGNORE = ".stepwell/\n__pycache__/\n"
_FILES = {"stepwell.toml": _SETTINGS, "tools.py": _TOOLS, "script.json": _SCRIPT}


def create(folder: Path) -> list[Path]:
    """Refuses before writing anything if one of the files exists. A `.gitignore` is left alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        present = {entry.name.lower() for entry in folder.iterdir()}
        if taken := sorted(present & {*_FILES, "tools"}):
            message = f"{folder} already has {', '.join(taken)}. Name a new folder."
            raise StepwellError(Code.PROJECT_EXISTS, message)
        files = _FILES if ".gitignore" in present else _FILES | {".gitignore": _GITIGNORE}
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        message = f"Cannot start a project in {folder}: {error.strerror}. Name another folder."
        raise StepwellError(Code.PROJECT_CANNOT_CREATE, message) from None
    return [folder / name for name in files]

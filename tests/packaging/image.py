"""Follows the Dockerfile's `build` stage in a folder, with no engine and with uv for pip."""

import re
import shlex
import shutil
import sys
from pathlib import Path

from tests.packaging.installing import ROOT, UV, run, share_bytecode

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def build(options, folder):
    """`options` is a service's `build`. Gives the image's folder of programs."""
    stage = re.search(r"^FROM \S+ AS build\n(.*?)^FROM", DOCKERFILE, re.DOTALL | re.MULTILINE)[1]
    for instruction, text in re.findall(r"^([A-Z]+) (.*)", stage.replace("\\\n", ""), re.MULTILINE):
        match instruction, *text.split():
            case "WORKDIR", path:
                here = folder / path.lstrip("/")
                here.mkdir(parents=True)
            case "COPY", ".", ".":
                _copy_context(Path(options["context"]), here)
            case "COPY", flag, pattern, "./":
                context = options["additional_contexts"][flag.removeprefix("--from=")]
                for file in Path(context).glob(pattern):
                    shutil.copy(file, here)
            case "RUN", *_:
                run("/bin/sh", "-c", _moved(text, folder), cwd=here)
            case _:
                raise AssertionError(f"This stand-in does not know {instruction} {text}")
    share_bytecode(folder / "opt/stepwell")
    return folder / "opt/stepwell/bin"


def _copy_context(context, target):
    for name in re.findall(r"^!(.*)", (context / ".dockerignore").read_text(), re.MULTILINE):
        if (context / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(context / name, target / name, ignore=ignore)
        else:
            shutil.copy(context / name, target)


def _moved(command, folder):
    uv, python = shlex.quote(UV), shlex.quote(sys.executable)
    command = re.sub(r'(?<=[ "])/(?=opt|source)', f"{folder}/", command)
    command = command.replace("python -m venv", f"{uv} venv --python {python}")
    return re.sub(r"(\S+)/bin/pip install --no-cache-dir", rf"{uv} pip install -p \1", command)

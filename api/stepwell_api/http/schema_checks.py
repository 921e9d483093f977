"""Refusing an `outputSchema` that is malformed, or that would cost a worker too much.

A kilobyte of patterns or references can take minutes and gigabytes to compile, in native code that
nothing interrupts. So a schema that has any is first tried in a process with limits.
"""

import asyncio
import re
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from stepwell_api.http import schema_trial
from stepwell_store.files.content import digest
from stepwell_store.protocol import codec
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError

_MAY_BE_COSTLY = re.compile(rb'"(pattern|patternProperties|unevaluated\w+|\$\w*[rR]ef)":')
_TRIAL = [sys.executable, "-P", "-m", schema_trial.__name__]
_TRIAL_SECONDS = 30
_REMEMBERED = 4096
_TOO_COSTLY = (
    "`outputSchema` takes too much time or memory to compile. Simplify its patterns and "
    "references, or send fewer different schemas in one batch."
)


class SchemaChecker:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2, "stepwell-schema")
        self._sound: set[bytes] = set()

    async def check(self, schemas: Mapping[str, JsonObject]) -> None:
        """A refusal's message starts with the key of its schema."""
        if schemas:
            await asyncio.get_running_loop().run_in_executor(self._threads, self._check, schemas)

    def _check(self, schemas: Mapping[str, JsonObject]) -> None:
        places: dict[bytes, str] = {}
        for place, schema in schemas.items():
            if digest(text := codec.dumps(schema)) not in self._sound:
                places.setdefault(text, place)
        is_costly = any(map(_MAY_BE_COSTLY.search, places))
        problems = _try_apart(list(places)) if is_costly else map(schema_trial.problem_of, places)
        if len(self._sound) > _REMEMBERED:
            self._sound.clear()
        for (text, place), problem in zip(places.items(), problems, strict=False):
            if problem:
                raise StepwellError(Code.REQUEST_INVALID, f"{place}{problem}")
            self._sound.add(digest(text))


def _try_apart(texts: list[bytes]) -> list[str | None]:
    """Each one's problem, up to the one at which the process met a limit."""
    try:
        done = subprocess.run(
            _TRIAL, input=b"\n".join(texts), capture_output=True, timeout=_TRIAL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _unchecked(str(error)) from None
    has_started, *lines = done.stdout.split(b"\n")
    if not has_started:
        raise _unchecked(done.stderr[-300:].decode(errors="replace").strip())
    return [*map(codec.loads, lines[:-1]), _TOO_COSTLY]


def _unchecked(cause: str) -> StepwellError:
    message = f"The process that checks `outputSchema` failed ({cause}). Nothing was stored."
    return StepwellError(Code.STORE_UNAVAILABLE, message)

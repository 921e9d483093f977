"""A process that tries a schema from each line of its input, and dies if that costs too much."""

import resource
import signal
import sys
from contextlib import suppress

from stepwell_store.protocol import codec, limits
from stepwell_store.protocol.errors import StepwellError
from stepwell_store.protocol.output_schemas import OutputSchema

_PROCESSOR_SECONDS = 1
_MEMORY_BYTES = 128 * limits.MIB


def problem_of(text: bytes) -> str | None:
    try:
        # References that branch cost nothing until a value is checked.
        OutputSchema(codec.loads(text)).problems({})
    except StepwellError as error:
        return error.message
    return None


def main() -> None:
    OutputSchema({})  # Loading the library is no schema's cost.
    for kind, most in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, _MEMORY_BYTES):
        with suppress(ValueError, OSError):  # It is lower already, or the system has no such limit.
            resource.setrlimit(kind, (most, most))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, _PROCESSOR_SECONDS)
    print("started", flush=True)
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(codec.dumps(problem_of(line)) + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()

"""The rules of a workspace. The API, the worker and the writer all refuse in these words."""

from stepwell_store.protocol import limits
from stepwell_store.protocol.errors import Code, StepwellError, quoted


def check_step_size(writes: int, size: int) -> None:
    if writes > limits.STEP_WRITES or size > limits.STEP_BYTES:
        raise StepwellError(
            Code.STEP_TOO_LARGE,
            f"One step may make {limits.STEP_WRITES:,} writes of {limits.STEP_BYTES // limits.MIB} "
            "MiB in all. Spread the files over several steps.",
        )


def check_restore_size(changes: int) -> None:
    if changes > limits.MERGE_FILES:
        raise StepwellError(
            Code.STEP_TOO_LARGE,
            f"A restore may change {limits.MERGE_FILES:,} files. Restore some `paths` at a time, "
            "or fork the thread at that run.",
        )


def check_file_count(count: int) -> None:
    if count > limits.WORKSPACE_FILES:
        raise StepwellError(
            Code.WORKSPACE_TOO_LARGE,
            f"A workspace holds at most {limits.WORKSPACE_FILES:,} files. Use another thread.",
        )


def is_a_folder(path: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_PATH_CONFLICT,
        f"{quoted(path)} is a folder with files in it, so it cannot be a file. Use another path.",
    )


def is_under_a_file(path: str, file: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_PATH_CONFLICT,
        f"{quoted(path)} needs {quoted(file)} as a folder, but that is a file. Use another path.",
    )


def no_such_file(path: str) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_NOT_FOUND,
        f"There is no file {quoted(path)} in this workspace. List the files to see its paths.",
    )


def no_such_version(path: str, version: int, last: int) -> StepwellError:
    return StepwellError(
        Code.ARTIFACT_VERSION_NOT_FOUND,
        f"{quoted(path)} has no version {version} here. Its last is {last}.",
    )


def version_conflict(path: str, expected: int, present: int) -> StepwellError:
    state = f"is at version {present}" if present else "does not exist"
    return StepwellError(
        Code.ARTIFACT_VERSION_CONFLICT,
        f"{quoted(path)} {state}, but the write expected {expected or 'no file'}. Read it again, "
        "and redo the change on what is there.",
    )

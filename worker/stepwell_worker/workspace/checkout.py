"""The workspace's files in a real folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from stepwell_store.files import paths
from stepwell_store.files.globs import compile_glob
from stepwell_store.protocol.messages import Entry
from stepwell_worker.workspace import reading
from stepwell_worker.workspace.folders import remove_folder, translating_os_errors
from stepwell_worker.workspace.ignores import Ignores
from stepwell_worker.workspace.staging import Staging
from stepwell_worker.workspace.write_back import stage_changes


@contextmanager
def checkout(
    staging: Staging, glob: str | None, write_back: str | None, gitignore: bool
) -> Iterator[Path]:
    wanted = None if write_back is None else compile_glob(write_back)
    with staging:
        entries, _ = staging.page(glob, 0, None)
    # The program gets a folder inside ours, so ours is still there whatever it does to its own.
    outer = Path(tempfile.mkdtemp(prefix="stepwell-checkout-")).resolve()
    remove = partial(remove_folder, outer)
    try:
        staging.on_close(remove)  # An abandoned tool may never leave the block.
        root = outer / "workspace"
        root.mkdir()
        _write_files(staging, entries, root)
        yield root
        if wanted is not None:
            before = {entry.path: entry for entry in entries}
            with staging, staging.atomic():
                ignores = Ignores(staging, before, root, write_back) if gitignore else None
                stage_changes(staging, before, root, wanted, ignores)
    finally:
        remove()


def _write_files(staging: Staging, entries: list[Entry], root: Path) -> None:
    """Everything is created exclusively, so two names that the disk takes for one are noticed."""
    made: set[str] = set()
    for entry, parts in reading.with_parts(staging, entries):
        with translating_os_errors(entry.path):
            for folder in paths.ancestors(entry.path):
                if folder not in made:
                    (root / folder).mkdir()
                    made.add(folder)
            create = partial(os.open, mode=0o777 if entry.executable else 0o666)
            with open(root / entry.path, "xb", opener=create) as file:
                file.writelines(parts)

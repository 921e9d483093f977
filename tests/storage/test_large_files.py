"""The tests of large files, run again with their bytes on SeaweedFS."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.missing_programs import require

FILES = [
    "tests/acceptance/test_large_downloads.py",
    "tests/acceptance/test_uploads.py",
    "tests/large/test_attachments.py",
    "tests/large/test_tools.py",
]


@pytest.mark.timeout(400)
def test_they_pass_and_each_file_writes_objects(tmp_path):
    require("weed")
    require("redis-server")
    command = [sys.executable, "-m", "pytest", "--object-store", "-k", "not embedded", *FILES]
    command += ["--no-skips", "-p", "no:cacheprovider", "--basetemp", tmp_path / "run"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"^ *[1-9]\d* (tests/\S+)$", done.stdout, re.MULTILINE) == FILES

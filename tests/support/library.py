"""Real files to work on: a standard library, which is this Python's unless another is named."""

import os
import sysconfig
from pathlib import Path

LIBRARY = Path(os.environ.get("STANDARD_LIBRARY") or sysconfig.get_path("stdlib"))

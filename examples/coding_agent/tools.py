import subprocess
import sys

from stepwell import Context, tool


@tool
def run_tests(ctx: Context) -> dict[str, bool | str]:
    """Run pytest on the workspace, and save its report as reports/tests.xml."""
    # A checkout is not a sandbox: the tests can do whatever this worker can.
    with ctx.artifacts.checkout(write_back="reports/**") as folder:
        command = [sys.executable, "-m", "pytest", "-q", "--junitxml=reports/tests.xml"]
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=60
        )
    return {"passed": done.returncode == 0, "output": (done.stdout + done.stderr)[-4000:]}

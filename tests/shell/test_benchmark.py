import re
import subprocess
import sys
from pathlib import Path

from tests.support.process import clean_environment

BENCHMARK = Path(__file__).parents[2] / "benchmarks/throughput.py"


def test_the_benchmark_runs_and_accepts_the_results_both_ways(tmp_path):
    small = ["--runs=3", "--rounds=1", "--idle-runs=1", f"--dir={tmp_path}"]
    command = [sys.executable, BENCHMARK, *small]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^(\w+) +\d", done.stdout, re.MULTILINE) == ["embedded", "redis"]

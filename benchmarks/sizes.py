"""How much work each section does. Every field is a flag."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    rounds: int = 3
    runs: int = 400
    seconds: float = 2.0
    samples: int = 100
    large_mib: int = 100
    versions: int = 20_000
    files: int = 100_000
    workspace_mib: int = 1024
    diff_kib: int = 1024
    streams: int = 1000
    fork_files: int = 10_000
    queued: int = 100_000
    few_queued: int = 1000
    steps: int = 1_000_000
    flight_runs: int = 1000
    crowd_runs: int = 5000
    pause: float = 3.0
    slots: int = 64
    body_mib: int = 16
    step_mib: int = 32
    waits: int = 5000
    file_mib: int = 2048
    upload_mib: int = 256
    text_mb: int = 200
    edits: int = 1000
    turns: int = 2000
    model_runs: int = 1000
    wal_seconds: int = 600


SMOKE = Sizes(
    rounds=1,
    runs=3,
    seconds=0.2,
    samples=3,
    large_mib=2,
    versions=400,
    files=200,
    workspace_mib=8,
    diff_kib=64,
    streams=3,
    fork_files=200,
    queued=600,
    few_queued=200,
    steps=800,
    flight_runs=10,
    crowd_runs=20,
    pause=0.1,
    slots=3,
    body_mib=1,
    step_mib=2,
    waits=20,
    file_mib=8,
    upload_mib=64,
    text_mb=4,
    edits=20,
    turns=20,
    model_runs=10,
    wal_seconds=1,
)

import sys
from pathlib import Path

from tests.support.process import Process

EXAMPLE = Path(__file__).parents[2] / "examples" / "queue"


def test_a_consumer_group_reads_a_thousand_results_and_fills_its_gap(
    deploy, redis_server, tmp_path
):
    files = {name: (EXAMPLE / name).read_bytes() for name in ("tools.py", "stepwell.toml")}
    deployment = deploy(redis_server.url, files=files, concurrency=16).start("serve")
    env = {
        "STEPWELL_BROKER": redis_server.url,
        "STEPWELL_NAMESPACE": deployment.namespace,
        "STEPWELL_URL": deployment.url,
    }
    example = Process([sys.executable, EXAMPLE / "main.py"], tmp_path / "example.log", env=env)
    try:
        assert example.wait(90) == 0, example.log
    finally:
        example.kill()
    assert example.log == "1000 invoices, 495000 EUR, read from the feed and the stream\n"

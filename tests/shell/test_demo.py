import hashlib
import struct
import subprocess
import sys
import zlib


def demo(*flags):
    command = [sys.executable, "-m", "stepwell", "demo", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def png_chunks(data):
    assert data[:8] == b"\x89PNG\r\n\x1a\n"
    at = 8
    while at < len(data):
        end = at + 8 + int.from_bytes(data[at : at + 4])
        assert zlib.crc32(data[at + 4 : end]) == int.from_bytes(data[end : end + 4])
        yield data[at + 4 : at + 8], data[at + 8 : end]
        at = end + 4


def test_the_demo_reports_then_revises_and_keeps_its_files(tmp_path):
    done = demo("--keep", tmp_path / "kept")

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("run.completed") == 2
    assert "-West leads the quarter." in done.stdout
    assert "+North leads the quarter." in done.stdout
    # (187 + 204 + 221) units at 19.20
    assert "| West   |  11,750 |" in (tmp_path / "kept/reports/summary.md").read_text()

    chart = (tmp_path / "kept/reports/chart.png").read_bytes()
    assert hashlib.sha256(chart).hexdigest()[:12] in done.stdout
    chunks = dict(png_chunks(chart))
    assert list(chunks) == [b"IHDR", b"PLTE", b"IDAT", b"IEND"]
    width, height = struct.unpack(">II", chunks[b"IHDR"][:8])
    pixels = zlib.decompress(chunks[b"IDAT"])
    assert len(pixels) == (width + 1) * height
    assert set(pixels) == set(range(len(chunks[b"PLTE"]) // 3))


def test_the_demo_never_writes_into_a_folder_that_exists(tmp_path):
    done = demo("--keep", tmp_path)
    assert done.returncode == 1
    assert "Name a new folder" in done.stderr
    assert list(tmp_path.iterdir()) == []

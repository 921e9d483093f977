import logging

from stepwell.runtime.logs import LineFormatter


def lines(**record):
    record = logging.makeLogRecord({"name": "stepwell.worker", "levelname": "INFO", **record})
    return LineFormatter().format(record).splitlines()


def test_fields_follow_the_action():
    (line,) = lines(msg="step.failed", fields={"run": "r1", "attempt": 2, "path": "図 a.md"})
    assert line.endswith('info    step.failed run=r1 attempt=2 path="図 a.md"')


def test_a_users_text_cannot_start_a_line_or_drive_the_terminal():
    (line,) = lines(msg="a\nb", fields={"path": "\x1b[2J\r\u2028\u202e\ud83e"})
    assert line.endswith(r"a\nb path=\x1b[2J\r\u2028\u202e\ud83e")


def test_a_traceback_is_indented_and_escaped():
    error = ValueError("one\ntwo\x07")
    _, *rest = lines(msg="tool.failed", exc_info=(ValueError, error, None))
    assert rest == ["    ValueError: one", r"    two\x07"]

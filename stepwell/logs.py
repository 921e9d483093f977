"""Logging for the command line. A program that imports Stepwell keeps its own configuration."""

import json
import logging
import sys

_LIBRARIES = ("celery", "kombu", "uvicorn", "httpx", "httpx2", "httpcore")
_LONGEST_LINE = 8000
_MOST_LINES = 500


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a user's text cannot forge or hide a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class LineFormatter(logging.Formatter):
    """`time level action key=value …` on one line, with any traceback indented below it."""

    def format(self, record: logging.LogRecord) -> str:
        words = [self.formatTime(record, "%Y-%m-%d %H:%M:%S"), f"{record.levelname.lower():7}"]
        if record.name.partition(".")[0] != "stepwell":
            words.append(f"[{record.name}]")
        words.append(record.getMessage())
        fields = getattr(record, "fields", None)
        if isinstance(fields, dict):
            words += [f"{key}={_value(value)}" for key, value in fields.items()]
        lines = [" ".join(words)]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(printable(_clipped(line)) for line in lines[:_MOST_LINES])


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _value(value: object) -> str:
    text = str(value)
    is_bare = text and not any(mark in text for mark in ' "=')
    return text if is_bare else json.dumps(text, ensure_ascii=False)


def configure(level: int = logging.INFO) -> None:
    """Send Stepwell's and the tools' logs to stderr, and only the libraries' warnings."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(LineFormatter())
    logging.basicConfig(level=level, handlers=[handler], force=True)
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))

"""How log records are written. A program that imports Stepwell keeps its own configuration."""

import json
import logging
import sys
from datetime import UTC, datetime

from stepwell_worker.process.log_context import step_fields

LEVELS = ("debug", "info", "warning", "error")

_LIBRARIES = ("celery", "kombu", "uvicorn", "httpx", "httpx2", "httpcore")
_LONGEST_LINE = 8000
_MOST_LINES = 500
_REPEAT_SECONDS = 60


def printable(text: str) -> str:
    """Escape what a terminal would act on, so that a user's text cannot forge or hide a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class LineFormatter(logging.Formatter):
    """`time level action key=value …` on one line, with any traceback indented below it."""

    def format(self, record: logging.LogRecord) -> str:
        words = [self.formatTime(record, "%Y-%m-%d %H:%M:%S"), f"{record.levelname.lower():7}"]
        if record.name.partition(".")[0] != "stepwell":
            words.append(f"[{record.name}]")
        words.append(_clipped(record.getMessage()))
        words += [f"{key}={_value(value)}" for key, value in _fields(record).items()]
        lines = [" ".join(words), *(f"    {line}" for line in _traceback(self, record))]
        return "\n".join(map(printable, lines))


class JsonFormatter(logging.Formatter):
    """One object a line, in ASCII. A field cannot replace the keys that every line has."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry: dict[str, object] = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _clipped(record.getMessage()),
        }
        for key, value in _fields(record).items():
            is_plain = value is None or isinstance(value, int)
            entry.setdefault(str(key), value if is_plain else _clipped(str(value)))
        if lines := _traceback(self, record):
            entry["traceback"] = "\n".join(lines)
        return json.dumps(entry)


FORMATS = {"text": LineFormatter, "json": JsonFormatter}


class _OutageFilter(logging.Filter):
    """Celery's consumer complains at every try to reconnect. Each kind passes once a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._passed_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("celery.worker.consumer"):
            return True
        place = record.pathname, record.lineno
        if 0 <= record.created - self._passed_at.get(place, 0) < _REPEAT_SECONDS:
            return False
        self._passed_at[place] = record.created
        return True


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """The record's own, after those of the step that this thread or task is running."""
    own = getattr(record, "fields", None)
    fields = {**(step_fields.get() or {}), **(own if isinstance(own, dict) else {})}
    if "step" in fields and "run" not in fields and record.name.startswith("stepwell."):
        return {"run": str(fields["step"]).rpartition(":")[0]} | fields
    return fields


def _traceback(formatter: logging.Formatter, record: logging.LogRecord) -> list[str]:
    lines = formatter.formatException(record.exc_info).split("\n") if record.exc_info else []
    return [_clipped(line) for line in lines[:_MOST_LINES]]


def _clipped(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def _value(value: object) -> str:
    text = _clipped(str(value))
    is_bare = text and not any(mark in text for mark in ' "=')
    return text if is_bare else json.dumps(text, ensure_ascii=False)


def configure(level: int | str = logging.INFO, form: str = "text") -> None:
    """Send Stepwell's and the tools' logs to stderr, and only the libraries' warnings."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(FORMATS[form]())
    handler.addFilter(_OutageFilter())
    level = level.upper() if isinstance(level, str) else level
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(form == "json")
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(max(logging.root.level, logging.WARNING))


class _LastResort(logging.Handler):
    """Stands in for `logging.lastResort`, which would print a record without its fields."""

    def emit(self, record: logging.LogRecord) -> None:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(handler is not self for handler in logger.handlers):
                return
            logger = logger.parent if logger.propagate else None
        if logging.lastResort:
            whole = {"msg": self.format(record), "levelno": record.levelno}
            logging.lastResort.handle(logging.makeLogRecord(whole))


_LAST_RESORT = _LastResort(logging.WARNING)
_LAST_RESORT.setFormatter(LineFormatter())


def add_last_resort() -> None:
    """While the program has no handler for Stepwell's warnings, print them as whole lines."""
    logging.getLogger("stepwell").addHandler(_LAST_RESORT)


def is_json() -> bool:
    return any(isinstance(handler.formatter, JsonFormatter) for handler in logging.root.handlers)

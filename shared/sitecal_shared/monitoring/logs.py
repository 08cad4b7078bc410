"""A daemon's log: one event to a line on standard error, as JSON or as text."""

import json
import logging
import sys
import threading
from datetime import UTC, datetime
from typing import Any

from sitecal_shared.monitoring.settings import MonitoringSettings
from sitecal_shared.text import printable

OUR_LOGGERS = ("sitecal", "sitecal_client", "sitecal_server", "sitecal_shared")
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}

log = logging.getLogger(__name__)


def configure_logging(settings: MonitoringSettings) -> None:
    """Replace the root's handlers. Warnings and uncaught errors become events too."""
    as_text = settings.logs == "text" or (settings.logs == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(TextLines() if as_text else JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in OUR_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger("uvicorn").setLevel(logging.ERROR)  # it warns of every port scan
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _log_uncaught(error)
    threading.excepthook = lambda raised: _log_uncaught(raised.exc_value)


def _log_uncaught(error: BaseException | None) -> None:
    if not isinstance(error, SystemExit):
        log.critical("Unexpected error", exc_info=error)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": _time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        # An extra field never displaces one of the above, and ASCII output holds no line break.
        extra = {f"extra_{key}" if key in event else key: v for key, v in _extra(record).items()}
        return json.dumps(event | extra)


class TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(
            f" {key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in _extra(record).items()
        )
        lines = f"{_time(record)} {record.levelname:<7} {record.getMessage()}{fields}".split("\n")
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        # Only an event starts at the margin, whatever its text holds.
        return "\n  | ".join(map(printable, lines))


def _time(record: logging.LogRecord) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


def _extra(record: logging.LogRecord) -> dict[str, Any]:
    return {key: _as_json(value) for key, value in vars(record).items() if key not in _NOT_EXTRA}


def _as_json(value: object) -> Any:
    """The value, or its text where JSON has no form for it (NaN, a path)."""
    try:
        return json.loads(json.dumps(value, default=str, allow_nan=False))
    except (TypeError, ValueError):
        return str(value)

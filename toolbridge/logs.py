"""Log lines for the processes that the command line starts."""

import json
import logging
import re
from datetime import UTC, datetime
from functools import cache

from temporalio import activity
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from toolbridge.records.text import visible
from toolbridge.settings import Settings

_CALL_ID = re.compile(r"\d+-\d+-[0-9a-f]{12}")  # begins the ID of each activity that works on a call
# Left alone, Temporal's core writes its warnings to standard output, in a format of its own.
CORE_LOGS = LoggingConfig(LoggingConfig.default.filter, LogForwardingConfig(logging.getLogger("temporalio")))


def _fields(record: logging.LogRecord) -> dict[str, object]:
    """A line that a tool or a hook logs, through any logger, also names its run and its call."""
    fields: dict[str, object] = {}
    if activity.in_activity():
        fields["workflow_id"] = activity.info().workflow_id
        if call_id := _CALL_ID.match(activity.info().activity_id):
            fields["call_id"] = call_id[0]
    return fields | getattr(record, "toolbridge", {})


def _quoted(value: object) -> str:
    """So that an ID cannot pass for another field or another line."""
    return str(value) if re.fullmatch(r"[\w.:/-]+", str(value)) else json.dumps(value, ensure_ascii=False)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={_quoted(value)}" for name, value in _fields(record).items())
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {record.getMessage()}{fields}"
        return visible(f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


@cache
def forward_core_logs() -> None:
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=CORE_LOGS)), error_if_already_set=False)


def configure_logs(settings: Settings) -> None:
    forward_core_logs()
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if settings.log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("toolbridge").setLevel(settings.log_level.upper())

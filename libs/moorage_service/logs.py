"""Logs on stderr: lines for a person at a terminal, JSON for everything else."""

import json
import logging
import sys
from datetime import UTC, datetime

_STANDARD = frozenset(vars(logging.makeLogRecord({}))) | {"message", "taskName"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        time = datetime.fromtimestamp(record.created, UTC)
        if not self._as_json:
            pairs = "".join(f" {name}={value}" for name, value in fields.items())
            line = f"{time:%H:%M:%S} {record.levelname.lower()}: {record.getMessage()}{pairs}"
            return f"{line}\n{trace}".rstrip()
        entry = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(entry | fields | ({"trace": trace} if trace else {}), default=str)


def _without_the_request(record: logging.LogRecord) -> bool:
    """Drop the text of an HTTP parser's error: the line that it quotes may hold a token."""
    error = record.exc_info[1] if record.exc_info else None
    if type(error).__module__ == "aiohttp.http_exceptions":
        record.msg, record.args = f"{record.getMessage()}: {type(error).__name__}", ()
        record.exc_info = None
    return True


def configure(level: str) -> None:
    """Send the process's logs of this level and above to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=not sys.stderr.isatty()))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    # The Kafka client logs every retry. The services report an outage once, in their own words.
    logging.getLogger("aiokafka").setLevel("INFO" if level == "debug" else "CRITICAL")
    logging.getLogger("aiohttp.server").addFilter(_without_the_request)

"""The log of a server process: one JSON object a line, on standard error. Needs the extra `server`."""

import logging
import sys

from pythonjsonlogger.json import JsonFormatter


def log_as_json(service: str) -> None:
    """Send every record, warning and uncaught exception there. The fields in `extra=` become keys."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "process", "message"],
            rename_fields={"levelname": "level", "name": "logger", "exc_info": "traceback"},
            static_fields={"service": service},
            timestamp="time",
        )
    )
    # Other libraries stay at warnings: below that they log addresses with queries, and connection strings.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in ("kdrift_api", "kdrift_cli", "kdrift_dashboard", "kdrift_store", "kdrift_worker"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: logging.critical("The process failed.", exc_info=error)

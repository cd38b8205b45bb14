"""Sets up a server process to log one JSON object a line to standard error. Needs the extra `server`."""

import logging
import sys

from pythonjsonlogger.json import JsonFormatter


def log_as_json(service: str) -> None:
    """Log all records, warnings and uncaught exceptions as JSON. The fields in a record's `extra=` become keys."""
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "process", "message"],
            rename_fields={"levelname": "level", "name": "logger", "exc_info": "traceback"},
            static_fields={"service": service},
            timestamp="time",
        )
    )
    # Other libraries log only warnings and errors, since their lower levels can reveal URL queries and database
    # passwords.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for name in ("kdrift_api", "kdrift_cli", "kdrift_dashboard", "kdrift_store", "kdrift_worker"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: logging.critical("The process failed.", exc_info=error)

"""Record a continual-learning run, open it, and analyse its forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kdrift_core.engine import analyze
    from kdrift_core.recording.recorder import Recorder
    from kdrift_core.run.reader import Run, open_run

__all__ = ["Recorder", "Run", "analyze", "open_run"]

# These load torch, which the client, the API and the dashboard do without.
_HOMES = {"Recorder": "recording.recorder", "Run": "run.reader", "open_run": "run.reader", "analyze": "engine"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""Runs analyses: the same code in a notebook and on a worker."""

import gc
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from kdrift_core.catalog import ANALYSES
from kdrift_core.context import Context
from kdrift_core.errors import KdriftError, NotApplicableError, UsageError
from kdrift_core.network.batching import memory_share
from kdrift_core.network.precision import strict_float32
from kdrift_core.planning.planner import AnalysisRequest
from kdrift_core.results import NOT_APPLICABLE, Result, dump_result, load_result
from kdrift_core.run.reader import Run

MEMORY_SHARES = (1, 1 / 4, 1 / 16, 1 / 64)
"""After running out of memory, an analysis starts again with smaller batches."""


def analyze(
    run: Run,
    name: str,
    task: int | str | None = None,
    stage: int | str | None = None,
    *,
    device: str | torch.device | None = None,
    **params: Any,
) -> Result:
    """Compute one analysis and all that it needs, on CUDA if there is one.

    Task and stage go by index or by name. Raises `NotApplicableError` where the analysis has no meaning.
    """
    if not isinstance(run, Run):
        raise UsageError(f"analyze takes an open run, not a {type(run).__name__}. Use `open_run(path)`.")

    def fetch(unit: AnalysisRequest) -> Result:
        if unit not in run.results:
            run.results[unit] = compute(run, unit, fetch, device=device)
        return run.results[unit]

    unit = run.planner.unit(name, task, stage, params)
    result = fetch(unit) if ANALYSES[name].kept else compute(run, unit, fetch, device=device)
    if NOT_APPLICABLE in result:
        raise NotApplicableError(result[NOT_APPLICABLE])
    # The caller gets a copy of its own, and exactly what a server would send.
    return load_result(dump_result(result))


def compute(
    run: Run,
    unit: AnalysisRequest,
    fetch: Callable[[AnalysisRequest], Result],
    progress: Callable[[float], None] = lambda fraction: None,
    device: str | torch.device | None = None,
) -> Result:
    """Compute one unit from `Planner.unit`. `fetch` gives the results that it needs."""
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    module = import_module(f"kdrift_core.analyses.{unit.analysis}")
    for share in MEMORY_SHARES:
        token = memory_share.set(share)
        try:
            with torch.inference_mode(False), torch.no_grad(), strict_float32():
                return module.compute(Context(run, unit, where, fetch, progress), unit.options)
        except NotApplicableError as error:
            return {NOT_APPLICABLE: str(error)}
        except torch.cuda.OutOfMemoryError:
            pass
        finally:
            memory_share.reset(token)
        gc.collect()
        torch.cuda.empty_cache()
    raise KdriftError(
        f"{unit.analysis} does not fit the memory of {where}, even in small batches. Free some, or use a CPU."
    )

"""How much each filter has lost of what it knew about a task (Eq. 9, Algorithm 1)."""

from functools import partial

import numpy as np

from kdrift_core.catalog import InformationOptions
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.results import Result
from kdrift_core.results.filters import align_filters, describe_filters, layer_sizes


def compute(context: Context, options: InformationOptions) -> Result:
    """Line the stages up by layer name and channel. Where a network grows, a filter is NaN until it exists."""
    own = context.need("filter_information", context.own_stage)
    parts = {context.own_stage: own}
    for stage in context.manifest.stages_since(context.task)[1:]:
        try:
            parts[stage] = context.need("filter_information", stage)
        except NotApplicableError:
            continue
    sizes: dict[str, int] = {}
    for part in reversed(parts.values()):
        sizes |= {name: max(size, sizes.get(name, 0)) for name, size in layer_sizes(part).items()}
    axis = describe_filters(sizes)
    aligned = partial(align_filters, axis=axis)
    shape = (4, len(context.manifest.stages), sum(sizes.values()))
    information, chance, delta, error = np.full(shape, np.nan, dtype=np.float32)
    before = aligned(own, "information")
    for stage, part in parts.items():
        now = aligned(part, "information")
        information[stage], chance[stage] = now.mean(axis=0), aligned(part, "chance").mean(axis=0)
        delta[stage] = (before - now).mean(axis=0)
        if len(now) > 1:
            error[stage] = (before - now).std(axis=0, ddof=1) / np.sqrt(len(now))
    return {
        "information": information,
        "chance": chance,
        "delta": delta,
        "standard_error": error,
        **{name: own[name] for name in ("ceiling", "batches", "shuffled")},
        **axis,
    }

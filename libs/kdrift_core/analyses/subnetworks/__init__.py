"""What each task takes of the network, how similar tasks and classes are, and the impressions of old tasks.

These are the quantities of DSN: Gao, Shan, Zhang and Zhou, NeurIPS 2023.
"""

from kdrift_core.analyses.subnetworks.allocation import allocation
from kdrift_core.analyses.subnetworks.classes import similarity_of_classes
from kdrift_core.analyses.subnetworks.impressions import impressions
from kdrift_core.catalog import Options
from kdrift_core.context import Context
from kdrift_core.errors import NotApplicableError
from kdrift_core.results.subnetworks import Subnetworks

MAX_CELLS = 2**26


def compute(context: Context, options: Options) -> Subnetworks:
    """Join the three parts, unless a similarity matrix would be too large."""
    manifest = context.manifest
    if not manifest.has_subnetworks:
        raise NotApplicableError("The run has no masks and no impressions. Record it with `Recorder(..., masks=...)`.")
    tasks = len(manifest.tasks)
    most_classes = max(len(task.classes) for task in manifest.tasks)
    if max(len(manifest.stages) * tasks**2, tasks * most_classes**2) > MAX_CELLS:
        raise NotApplicableError(f"Comparing all its tasks, or all their classes, takes over {MAX_CELLS:,} numbers.")
    return {**allocation(context), **similarity_of_classes(context, most_classes), **impressions(context, most_classes)}

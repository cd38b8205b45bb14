"""The path of the checkpoints after a task, on the landscape of that task's loss (section 5.3)."""

import numpy as np

from kdrift_core.analyses.model_drift.checkpoints import Drift
from kdrift_core.catalog import ModelDriftOptions
from kdrift_core.context import Context
from kdrift_core.network.execute import Network
from kdrift_core.numerics.landscape import map_landscape
from kdrift_core.results import Result


def compute(context: Context, options: ModelDriftOptions) -> Result:
    """Score each checkpoint and its projection, map the loss around them, and lay that out over all stages."""
    manifest, task = context.manifest, context.task
    own, *later = manifest.stages_since(task)
    sound = [s for s in later if not manifest.stages[s].diverged and manifest.stages[s].evaluations[task].graph]
    stages = [own, *sound]
    drift = Drift(context, stages, options.samples, options.seed)
    plane, chosen, (alone, true_loss) = drift.plane, drift.chosen, drift.losses()
    targets = drift.targets(stages[-1])
    landscape = map_landscape(drift.logits_at, targets, plane.position, options.grid, options.tolerance)

    def by_stage(values: np.ndarray) -> np.ndarray:
        whole = np.full((len(manifest.stages), *values.shape[1:]), np.nan)
        whole[stages] = values
        return whole

    def by_split(values: np.ndarray) -> np.ndarray:
        return values if "train" in chosen else np.concatenate([np.full_like(values, np.nan), values])

    return {
        "dimensions": plane.dimensions,
        "x": landscape.x,
        "y": landscape.y,
        "loss": by_split(landscape.loss),
        "accuracy": by_split(landscape.accuracy),
        "masked": int(np.isnan(landscape.loss).sum()),
        "position": by_stage(plane.position),
        "distance": by_stage(plane.distance),
        "off_plane": by_stage(plane.off_plane),
        "explained": plane.explained,
        "true_loss": by_split(by_stage(true_loss.T).T),
        "plane_loss": by_split(by_stage(landscape.path_loss.T).T),
        "new_classes": by_split(by_stage((true_loss - alone).T).T),
        "error": landscape.error,
        "converged": landscape.converged,
        "nodes": landscape.nodes,
        "train_sample": chosen.get("train", np.zeros(0, dtype=np.int64)),
        "test_sample": chosen["test"],
        "notes": _notes(drift.last, has_train="train" in chosen, left_out=len(later) - len(sound)),
    }


def _notes(last: Network, has_train: bool, left_out: int) -> list[str]:
    notes = [f"The value read at {line} is held at the last stage's." for line in last.graph.frozen]
    if not has_train:
        notes.append("The task was recorded without training data, so it has no training landscape.")
    if left_out:
        notes.append(f"Stages left out because they diverged or were not captured: {left_out}.")
    return notes

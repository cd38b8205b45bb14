"""The loss landscape, beside a 25 x 25 grid in eager PyTorch."""

import numpy as np
import torch
from torch.nn import functional

from benchmarks.harness import Contender, Race, best_size
from benchmarks.subjects import Subject
from kdrift_core import analyze
from kdrift_core.engine import forget_results
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results import Result
from tests.support import literal

GRID, POINTS = 25, 8


def landscape(subject: Subject, samples: int) -> Race:
    """Ours is the whole analysis. The peer is given the plane, and evaluates seeded cells of the grid."""

    def ours(size: int = samples, tolerance: float = 0.02) -> Result:
        forget_results(subject.run)
        return analyze(
            subject.run, "model_drift", 0, samples=size, grid=GRID, tolerance=tolerance, device=subject.device
        )

    drift, model = ours(2, 1.0), subject.model()
    states = [subject.model(stage).state_dict() for stage in range(len(subject.run.manifest.stages))]
    chosen = {split: balanced_sample(getattr(subject.run, split)(0).labels, samples) for split in ("train", "test")}
    splits = [subject.data(sample, split) for split, sample in chosen.items()]
    rows, columns = np.random.default_rng(0).integers(GRID, size=(2, POINTS))
    mixes = np.stack([drift["x"][columns], drift["y"][rows]], axis=1) @ np.linalg.pinv(drift["position"][1:])

    @torch.inference_mode()
    def losses(size: int) -> list[float]:
        return [float(functional.cross_entropy(torch.cat([model(b) for b in x.split(size)]), y)) for x, y in splits]

    size = best_size(losses, (32, 128, 512))

    def eager() -> np.ndarray:
        found = []
        for mix in mixes:
            model.load_state_dict(literal.mixed_state(states, [1 - mix.sum(), *mix], torch.float32))
            found.append(losses(size))
        return np.transpose(found)

    return Race(
        "loss landscape",
        [
            Contender("KnowledgeDrift", lambda: ours()["loss"][:, rows, columns]),
            Contender(f"25 x 25 grid, batch {size}", eager, POINTS / GRID**2),
        ],
        lambda ours, theirs: bool((np.abs(ours - theirs) <= np.maximum(0.02 * theirs, 0.005)).all()),
    )

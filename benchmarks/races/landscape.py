"""Races our loss landscape against the evaluation of a 25 x 25 grid in eager PyTorch."""

import numpy as np
import torch
from torch.nn import functional

from benchmarks.support.harness import Contender, Race, fastest
from benchmarks.support.subjects import Subject
from kdrift_core import analyze
from kdrift_core.engine import forget_results
from kdrift_core.numerics.sampling import balanced_sample
from kdrift_core.results.drift import MODEL_DRIFT, ModelDrift
from tests.support import literal

GRID = 25
POINTS = 8
"""How many of the grid's points the peer evaluates. Its time is scaled up to the whole grid."""


def landscape(subject: Subject, samples: int) -> Race:
    """Our time is that of the whole analysis. The peer is given the plane, and evaluates only a few random points."""

    def ours(size: int = samples, tolerance: float = 0.02) -> ModelDrift:
        forget_results(subject.run)
        return analyze(subject.run, MODEL_DRIFT, 0, samples=size, grid=GRID, tolerance=tolerance, device=subject.device)

    drift = ours(size=2, tolerance=1.0)  # A cheap run, which is only needed for the plane.
    model = subject.model()
    states = [subject.model(stage).state_dict() for stage in range(len(subject.run.manifest.stages))]
    chosen = {split: balanced_sample(getattr(subject.run, split)(0).labels, samples) for split in ("train", "test")}
    splits = [subject.data(sample, split) for split, sample in chosen.items()]
    rows, columns = np.random.default_rng(0).integers(GRID, size=(2, POINTS))
    # Each point is a mix of the checkpoints. These are the coefficients of all checkpoints but the first.
    mixes = np.stack([drift["x"][columns], drift["y"][rows]], axis=1) @ np.linalg.pinv(drift["position"][1:])

    @torch.inference_mode()
    def losses(size: int) -> list[float]:
        found = []
        for x, y in splits:
            logits = torch.cat([model(batch) for batch in x.split(size)])
            found.append(float(functional.cross_entropy(logits, y)))
        return found

    size = fastest(losses, (32, 128, 512))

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

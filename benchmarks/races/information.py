"""Races one stage's mutual information against batched `eigvalsh`, and against the paper's Algorithm 1 as written."""

import numpy as np
import torch
from torch import Tensor

from benchmarks.support.harness import Contender, Race
from benchmarks.support.subjects import Subject
from kdrift_core import analyze
from kdrift_core.engine import forget_results
from kdrift_core.results.drift import FILTER_INFORMATION, FilterInformation
from tests.support import literal


def information(subject: Subject, samples: int) -> Race:
    """Our time includes loading the stage, checking its logits and finding the chance level. The peers' does not."""

    def ours() -> FilterInformation:
        forget_results(subject.run)
        return analyze(subject.run, FILTER_INFORMATION, 0, -1, samples=samples, device=subject.device)

    model = subject.model()
    batches = [subject.data(batch) for batch in ours()["batches"]]

    def batched() -> np.ndarray:
        found = []
        for x, y in batches:
            label_kernel = (y[:, None] == y[None, :]).float()
            layers = literal.layer_outputs(model, subject.layers, x)
            chunks = (chunk for outputs in layers for chunk in outputs.transpose(0, 1).split(_filters_at_once(x)))
            found.append(torch.cat([_batched_information(chunk, label_kernel) for chunk in chunks]))
        return torch.stack(found).cpu().numpy()

    def as_written() -> np.ndarray:
        x, y = batches[0]
        return literal.information(model, subject.layers, x, [y], [slice(None)], exact=False)

    return Race(
        "information drift",
        [
            Contender("KnowledgeDrift", lambda: ours()["information"]),
            Contender("batched eigvalsh", batched),
            Contender("Algorithm 1", as_written, 1 / len(batches)),
        ],
        lambda ours, theirs: bool(np.nanmax(np.abs(ours[: len(theirs)] - theirs)) < 1e-3),
    )


def _filters_at_once(x: Tensor) -> int:
    return 64 if x.is_cpu else 4096


def _batched_information(outputs: Tensor, label_kernel: Tensor) -> Tensor:
    """The mutual information between each filter's `outputs[filter, sample, feature]` and the labels, in bits."""
    # A shift leaves the distances as they are, and keeps `cdist` accurate when the outputs are far from zero.
    outputs = outputs - outputs[:, :1]
    distances = torch.cdist(outputs, outputs).square_()
    kernel = distances.div_(-2 * distances.mean(dim=(1, 2), keepdim=True).clamp_(min=1e-30)).exp_()
    return _entropy(kernel) + _entropy(label_kernel) - _entropy(kernel * label_kernel)


def _entropy(kernel: Tensor) -> Tensor:
    """The matrix-based entropy of a kernel matrix (Sanchez Giraldo et al., 2015), in bits."""
    eigenvalues = (torch.linalg.eigvalsh(kernel) / kernel.shape[-1]).clamp_(min=0)
    return torch.special.entr(eigenvalues).sum(dim=-1) / np.log(2)

"""One stage's mutual information, beside batched `eigvalsh` and beside Algorithm 1 as written."""

import numpy as np
import torch
from torch import Tensor

from benchmarks.harness import Contender, Race
from benchmarks.subjects import Subject
from kdrift_core import analyze
from kdrift_core.engine import forget_results
from kdrift_core.results import Result
from tests.support import literal


def information(subject: Subject, samples: int) -> Race:
    """Ours includes loading the stage, its logit check and the chance level. The peers compute none of these."""

    def ours() -> Result:
        forget_results(subject.run)
        return analyze(subject.run, "filter_information", 0, -1, samples=samples, device=subject.device)

    model, batches = subject.model(), [subject.data(batch) for batch in ours()["batches"]]

    def batched() -> np.ndarray:
        found = []
        for x, y in batches:
            same = (y[:, None] == y[None, :]).float()
            layers = literal.layer_outputs(model, subject.layers, x)
            chunks = (chunk for outputs in layers for chunk in outputs.transpose(0, 1).split(_chunk(x)))
            found.append(torch.cat([_batched_information(chunk, same) for chunk in chunks]))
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


def _chunk(x: Tensor) -> int:
    return 64 if x.is_cpu else 4096


def _batched_information(outputs: Tensor, same: Tensor) -> Tensor:
    outputs = outputs - outputs[:, :1]
    distances = torch.cdist(outputs, outputs).square_()
    kernel = distances.div_(-2 * distances.mean(dim=(1, 2), keepdim=True).clamp_(min=1e-30)).exp_()
    return _entropy(kernel) + _entropy(same) - _entropy(kernel * same)


def _entropy(kernel: Tensor) -> Tensor:
    eigenvalues = (torch.linalg.eigvalsh(kernel) / kernel.shape[-1]).clamp_(min=0)
    return torch.special.entr(eigenvalues).sum(dim=-1) / np.log(2)

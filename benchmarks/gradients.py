"""Saliency profiles and attribution maps, beside the libraries for per-sample gradients."""

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, func, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.harness import Contender, Race, best_size
from benchmarks.subjects import Subject
from kdrift_core.evaluation.saliency import attribution_maps, filter_saliency
from kdrift_core.loading.networks import load_network
from kdrift_core.network.inspect.layers import find_layers
from kdrift_core.numerics.profiles import paper_score
from tests.support import literal

Peer = Callable[[Tensor, Tensor], Tensor]


def saliency(subject: Subject, samples: int) -> Race:
    """`v[sample, filter]`. Every peer differentiates only the filters' weights."""
    x, y = subject.data(np.arange(samples))
    network = load_network(subject.run, 0, len(subject.run.manifest.stages) - 1, subject.device)
    layers = find_layers(network, x[:4].cpu())
    ours = Contender("KnowledgeDrift", lambda: torch.cat(list(filter_saliency(network, layers, _cut(x, y), samples))))
    builders = {"Opacus": _opacus, "BackPACK": _backpack, "torch.func": _functional}
    for name in ("Opacus", "BackPACK"):
        if find_spec(name.lower()) is None:
            print(f"{name} is not installed, and does not take part.", file=sys.stderr)
            del builders[name]
    peers = [_at_best_size(name, build, subject, x, y) for name, build in builders.items()]
    return Race("saliency profiles", [ours, *peers], _rows_agree)


def attribution(subject: Subject, samples: int) -> Race:
    """Eq. 7, with given statistics."""
    x, y = subject.data(np.arange(samples))
    network = load_network(subject.run, 0, len(subject.run.manifest.stages) - 1, subject.device)
    layers = find_layers(network, x[:4].cpu())
    mean, sd = literal.statistics(torch.cat(list(filter_saliency(network, layers, _cut(x, y), samples))).to(x))
    model, weights = _filters_only(subject)

    def looped(x: Tensor, y: Tensor) -> Tensor:
        pairs = zip(x, y, strict=True)
        return torch.stack([literal.attribution(model, [*weights.values()], *p, slice(None), mean, sd) for p in pairs])

    def vectorised(subject: Subject, channels_last: bool) -> Peer:
        values = _sample_saliency(subject, channels_last)

        def score(x: Tensor, y: Tensor) -> Tensor:
            return functional.cosine_similarity(((values(x, y) - mean) / sd).relu(), mean, dim=0, eps=1e-30)

        return _twice_differentiable(lambda x, y: func.vmap(func.grad(score))(x, y).abs().amax(dim=1))

    def ours() -> Tensor:
        return torch.cat(list(attribution_maps(network, layers, _cut(x, y), samples, mean, sd, paper_score)))

    few = max(samples // 4, 1)
    return Race(
        "attribution maps",
        [
            Contender("KnowledgeDrift", ours),
            Contender("double backward", partial(_twice_differentiable(looped), x[:few], y[:few]), few / samples),
            _at_best_size("torch.func", vectorised, subject, x, y),
        ],
        _rows_agree,
    )


def _cut(x: Tensor, y: Tensor) -> Callable[[int], zip]:
    return lambda size: zip(x.split(size), y.split(size), strict=True)


def _rows_agree(ours: Tensor, theirs: Tensor) -> bool:
    """The median sample is within 0.1%. Single ones differ more where rounding flips a ReLU or a sign."""
    ours, theirs = ours[: len(theirs)].flatten(1).cpu(), theirs.flatten(1).cpu()
    return bool(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).nanmedian() < 1e-3)


def _at_best_size(
    name: str, build: Callable[[Subject, bool], Peer], subject: Subject, x: Tensor, y: Tensor
) -> Contender:
    def run(peer: Peer, size: int, count: int = len(x)) -> Tensor:
        return torch.cat([peer(*batch) for batch in _cut(x[:count], y[:count])(size)])

    peers = {layout: build(subject, layout) for layout in (False, True)}
    if not _rows_agree(*(run(peer, 4, 4) for peer in peers.values())):
        # Opacus reads a channels-last input as if it were contiguous.
        del peers[True]
    sizes = (4, 16, 32) if x.device.type == "cpu" else (32, 128, 512)
    choices = [(layout, size) for layout in peers for size in sizes]
    layout, size = choices[
        best_size(lambda i: run(peers[choices[i][0]], choices[i][1], sizes[-1]), range(len(choices)))
    ]
    return Contender(f"{name}, batch {size}{', channels-last' * layout}", partial(run, peers[layout], size))


def _filters_only(subject: Subject, channels_last: bool = False) -> tuple[nn.Module, dict[str, Tensor]]:
    model = subject.model().requires_grad_(False)
    if channels_last:
        model.to(memory_format=torch.channels_last)
    return model, {f"{name}.weight": model.get_submodule(name).weight.requires_grad_() for name in subject.layers}


def _reduced(gradients: list[Tensor]) -> Tensor:
    return torch.cat([gradient.abs_().mean(dim=list(range(2, gradient.ndim))) for gradient in gradients], dim=1)


def _loss(logits: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(logits.double(), y, reduction="sum")


def _opacus(subject: Subject, channels_last: bool) -> Peer:
    from opacus import GradSampleModule

    model, weights = _filters_only(subject, channels_last)
    wrapped = GradSampleModule(model, loss_reduction="sum", strict=False)
    for name in subject.layers:
        # Its hooks run only in training mode, which changes nothing in these layers.
        model.get_submodule(name).train()

    def run(x: Tensor, y: Tensor) -> Tensor:
        wrapped.zero_grad(set_to_none=True)
        _loss(wrapped(x), y).backward()
        return _reduced([weight.grad_sample for weight in weights.values()])

    return run


def _backpack(subject: Subject, channels_last: bool) -> Peer:
    from backpack import backpack, extend
    from backpack.extensions import BatchGrad

    model, weights = _filters_only(subject, channels_last)
    for name in subject.layers:
        extend(model.get_submodule(name))

    def run(x: Tensor, y: Tensor) -> Tensor:
        model.zero_grad()
        with backpack(BatchGrad()):
            _loss(model(x), y).backward()
        return _reduced([weight.grad_batch for weight in weights.values()])

    return run


def _sample_saliency(subject: Subject, channels_last: bool) -> Peer:
    model, weights = _filters_only(subject, channels_last)
    model.requires_grad_(False)

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return _loss(func.functional_call(model, weights, (x[None],)), y[None])

    def values(x: Tensor, y: Tensor) -> Tensor:
        gradients = func.grad(loss)(weights, x, y).values()
        return torch.cat([gradient.abs().mean(dim=list(range(1, gradient.ndim))) for gradient in gradients])

    return values


def _functional(subject: Subject, channels_last: bool) -> Peer:
    # Fused attention has no batching rule either.
    return _twice_differentiable(func.vmap(_sample_saliency(subject, channels_last)))


def _twice_differentiable(peer: Peer) -> Peer:
    def run(x: Tensor, y: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            return peer(x, y)

    return run

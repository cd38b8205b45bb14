"""Runs a network forward and backward for the saliency of its filters, and once more for attribution maps."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.errors import NotApplicableError
from kdrift_core.network.batching import block_bytes, plan_batches
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.layers import Layer, record_calls
from kdrift_core.network.switches import fused_attention_off
from kdrift_core.numerics.gradients.derivatives import gradients_or_zeros
from kdrift_core.numerics.gradients.per_sample import WeightUse, mean_absolute_gradient
from kdrift_core.numerics.images import as_images
from kdrift_core.numerics.profiles import z_scores

Batches = Callable[[int], Iterable[tuple[Tensor, Tensor]]]
"""From a batch size to batches of inputs and targets, `count` samples in all."""


def require_independent_samples(network: Network) -> None:
    """A sample has a gradient of its own only if its logits ignore the rest of its batch."""
    if network.graph.coupled:
        raise NotApplicableError(
            "The samples of a batch affect each other in this network (BatchNorm without running statistics, or "
            "a choice made for the whole batch), so a single sample has no gradient of its own."
        )


def filter_saliency(network: Network, layers: list[Layer], batches: Batches, count: int) -> Iterator[Tensor]:
    """`v[sample, filter]` in float64 on the CPU, batch by batch."""
    pace, block = (
        plan_batches(network, next(iter(batches(1)))[0], order=1).balanced_for(count),
        block_bytes(network.device),
    )

    def one(batch: tuple[Tensor, Tensor]) -> Tensor:
        x, targets = map(network.pad, batch)
        return _saliency(network, layers, network.place(x), targets, block)[: len(batch[0])].cpu()

    return pace.map(one, batches(pace.size))


def attribution_maps(
    network: Network,
    layers: list[Layer],
    batches: Batches,
    count: int,
    mean: Tensor,
    sd: Tensor,
    score: Callable[[Tensor, Tensor], Tensor],
) -> Iterator[Tensor]:
    """`|d score(z, mean) / dx|` as `[sample, height, width]`, largest over the colour channels, batch by batch."""
    pace, block = (
        plan_batches(network, next(iter(batches(1)))[0], order=2).balanced_for(count),
        block_bytes(network.device),
    )
    used = torch.cat([layer.used for layer in layers])
    mean, sd = mean.to(network.device)[used], sd.to(network.device)[used]

    @torch.enable_grad()
    def one(batch: tuple[Tensor, Tensor]) -> Tensor:
        x, targets = map(network.pad, batch)
        x = network.place(x).detach().requires_grad_()
        z = z_scores(_saliency(network, layers, x, targets, block)[:, used], mean, sd)
        try:
            (gradient,) = torch.autograd.grad(score(z, mean).sum(), x)
        except NotImplementedError as error:
            raise NotApplicableError(f"Maps need a second derivative, and {error}") from None
        return as_images(gradient[: len(batch[0])]).abs().amax(dim=1).cpu()

    # Fused attention has no second derivative.
    with fused_attention_off():
        yield from pace.map(one, batches(pace.size))


def _saliency(network: Network, layers: list[Layer], x: Tensor, targets: Tensor, block: int) -> Tensor:
    """`v` of one batch. It is differentiable if `x` requires a gradient."""
    with torch.enable_grad():
        recorded, logits = record_calls(network, x)
        # In float32, 1 - p of a confident sample has no digits left, and its gradients would underflow. So the
        # loss is in float64, and each sample's is scaled up for the backward pass.
        losses = functional.cross_entropy(logits.double(), targets, reduction="none")
        scale = losses.detach().clamp(1e-30, 1)
        steps = [call.step for layer in layers for call in layer.calls]
        outputs = [recorded[step][1] for step in steps]
        found = gradients_or_zeros(losses, outputs, 1 / scale, create_graph=x.requires_grad)
    gradients, parts = dict(zip(steps, found, strict=True)), []
    with torch.set_grad_enabled(x.requires_grad):
        for layer in layers:
            uses = [
                WeightUse(call.by_sample(recorded[call.step][0][0]), call.by_sample(gradients[call.step]), call.window)
                for call in layer.calls
            ]
            values = mean_absolute_gradient(uses, block)
            parts.append(values if layer.gain is None else values * layer.gain.abs())
        return torch.cat(parts, dim=1).double() * scale[:, None]

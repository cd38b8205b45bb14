"""Computes each filter's saliency for each sample (Eq. 4 and 5 of the paper), and attribution maps from it (Eq. 7).

The method is the parameter-space saliency of Levin et al. (2021). numerics/gradients/per_sample.py has the formula.
"""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from kdrift_core.errors import NotApplicableError
from kdrift_core.network.batching import BatchPlan, block_bytes, plan_batches
from kdrift_core.network.execute import Network
from kdrift_core.network.inspect.layers import Layer, record_calls
from kdrift_core.network.switches import fused_attention_off
from kdrift_core.numerics.gradients.derivatives import gradients_or_zeros
from kdrift_core.numerics.gradients.per_sample import WeightUse, mean_absolute_gradient
from kdrift_core.numerics.images import as_images
from kdrift_core.numerics.profiles import z_scores

Batches = Callable[[int], Iterable[tuple[Tensor, Tensor]]]
"""Given a batch size, yields the samples as batches of inputs and targets."""


def require_independent_samples(network: Network) -> None:
    """Refuse a network in which a sample's logits depend on the rest of its batch."""
    if network.graph.coupled:
        raise NotApplicableError(
            "The samples of a batch affect each other in this network (BatchNorm without running statistics, or "
            "a choice made for the whole batch), so a single sample has no gradient of its own."
        )


def filter_saliency(network: Network, layers: list[Layer], batches: Batches, count: int) -> Iterator[Tensor]:
    """Yield `saliency[sample, filter]` for each batch, in float64 on the CPU. `count` is the number of samples."""
    plan = _plan(network, batches, count, order=1)
    block = block_bytes(network.device)

    def of_batch(batch: tuple[Tensor, Tensor]) -> Tensor:
        size = len(batch[0])
        x, targets = map(network.pad, batch)
        return _saliency(network, layers, network.place(x), targets, block)[:size].cpu()

    return plan.map(of_batch, batches(plan.size))


def attribution_maps(
    network: Network,
    layers: list[Layer],
    batches: Batches,
    count: int,
    mean: Tensor,
    sd: Tensor,
    score: Callable[[Tensor, Tensor], Tensor],
) -> Iterator[Tensor]:
    """Yield `|d score(z, mean) / dx|` for each batch, as `[sample, height, width]`, largest over the colour channels.

    `z` is the saliency of the used filters, standardised by `mean[filter]` and `sd[filter]`.
    """
    plan = _plan(network, batches, count, order=2)
    block = block_bytes(network.device)
    used = torch.cat([layer.used for layer in layers])
    mean, sd = mean.to(network.device)[used], sd.to(network.device)[used]

    @torch.enable_grad()
    def of_batch(batch: tuple[Tensor, Tensor]) -> Tensor:
        size = len(batch[0])
        x, targets = map(network.pad, batch)
        x = network.place(x).detach().requires_grad_()
        z = z_scores(_saliency(network, layers, x, targets, block)[:, used], mean, sd)
        try:
            (gradient,) = torch.autograd.grad(score(z, mean).sum(), x)
        except NotImplementedError as error:
            raise NotApplicableError(f"Maps need a second derivative, and {error}") from None
        return as_images(gradient[:size]).abs().amax(dim=1).cpu()

    # Fused attention has no second derivative.
    with fused_attention_off():
        yield from plan.map(of_batch, batches(plan.size))


def _plan(network: Network, batches: Batches, count: int, order: int) -> BatchPlan:
    example, _ = next(iter(batches(1)))
    return plan_batches(network, example, order).balanced_for(count)


def _saliency(network: Network, layers: list[Layer], x: Tensor, targets: Tensor, block: int) -> Tensor:
    """`saliency[sample, filter]` of one batch. It is differentiable if `x` requires a gradient."""
    with torch.enable_grad():
        recorded, logits = record_calls(network, x)
        # For a confident sample, 1 - p rounds to zero in float32 and the gradients underflow. So compute the loss in
        # float64, divide each sample's loss by its own size for the backward pass, and undo that at the end.
        losses = functional.cross_entropy(logits.double(), targets, reduction="none")
        scale = losses.detach().clamp(1e-30, 1)
        inputs = {step: args[0] for step, (args, _) in recorded.items()}
        outputs = {step: output for step, (_, output) in recorded.items()}
        steps = [call.step for layer in layers for call in layer.calls]
        found = gradients_or_zeros(losses, [outputs[step] for step in steps], 1 / scale, create_graph=x.requires_grad)
    gradients = dict(zip(steps, found, strict=True))
    parts = []
    with torch.set_grad_enabled(x.requires_grad):
        for layer in layers:
            uses = [
                WeightUse(call.by_sample(inputs[call.step]), call.by_sample(gradients[call.step]), call.window)
                for call in layer.calls
            ]
            values = mean_absolute_gradient(uses, block)
            # A folded weight is `gain * weight`, so the gradient of the original weight is `gain` times as large.
            parts.append(values if layer.gain is None else values * layer.gain.abs())
        return torch.cat(parts, dim=1).double() * scale[:, None]

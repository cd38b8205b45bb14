"""What can reach a task's logits, as opposed to what happens to on some samples.

A gated-off unit, or the head of another task, cannot. A ReLU unit that is silent on the task can: that is
forgetting, not a design. So the probe lets a little through every operator that would otherwise stop a gradient.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from kdrift_core.network.execute import Network, Watcher
from kdrift_core.network.program import Program
from kdrift_core.numerics.derivatives import gradients_or_zeros

_SATURATING = frozenset(
    "relu relu6 hardtanh hardsigmoid hardswish hardshrink softshrink threshold clamp clamp_min clamp_max "
    "gelu silu mish elu selu celu softplus sigmoid tanh".split()
)
_STEPS = frozenset({"sign", "sgn", "round", "floor", "ceil", "trunc", "heaviside"})


def probe_batch(network: Network, x: Tensor) -> Tensor:
    """One batch of these samples with noise added, so that no input is always zero."""
    x = x[torch.arange(network.graph.batch or max(len(x), 3)) % len(x)]
    if x.is_floating_point():
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
        x = x.float() + 0.1 * noise * x.float().abs().mean().clamp_min(1e-3)
    return network.place(x)


def leaky(program: Program) -> Watcher:
    """Lets gradients through activations and rounding. Gates that come from the weights alone stay exact."""

    def watch(step: int, args: list[Any], result: Any) -> Any:
        name = program.steps[step].name
        if name in _STEPS and result.is_floating_point():
            return result + (args[0] - args[0].detach())
        if name in _SATURATING and step in program.per_batch and result.is_floating_point():
            return result + 0.01 * args[0]
        return result

    return watch


def makes_choices(network: Network, x: Tensor) -> bool:
    """Whether the network picks by the input, as top-k units and experts do. A probe then shows only some picks."""
    if not x.is_floating_point():
        return False
    choices = []

    def watch(step: int, args: list[Any], result: Any) -> Any:
        if isinstance(result, Tensor) and not (result.is_floating_point() or result.is_complex()):
            choices.append(any(getattr(leaf, "requires_grad", False) for leaf in tree_flatten(args)[0]))
        return result

    with torch.enable_grad():
        network(probe_batch(network, x).requires_grad_(), watch)
    return any(choices)


def reaches(logits: Tensor, sources: list[Tensor]) -> list[Tensor]:
    """For each element of each source, whether the logits move with it."""
    if not logits.requires_grad:
        return [torch.zeros_like(source, dtype=torch.bool) for source in sources]
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits.device)
    gradients = gradients_or_zeros(logits, sources, mix)
    return [gradient != 0 for gradient in gradients]


@torch.enable_grad()
def reaching_parameters(network: Network, x: Tensor) -> dict[str, Tensor]:
    """For each floating-point parameter of the graph, the elements that reach the logits."""
    state = network.state
    free = {
        k: state[k].detach().requires_grad_() for k in network.graph.keys("parameter") if state[k].is_floating_point()
    }
    watch = leaky(network.program)
    logits = network.with_state(free, watch)(probe_batch(network, x), watch)
    return dict(zip(free, reaches(logits, list(free.values())), strict=True))

"""What can reach a task's logits, as opposed to what happens to on some samples.

A gated-off unit, or the head of another task, cannot. A ReLU unit that is silent on the task can: that is
forgetting, not a design. So the probe lets a little through every operator that would otherwise stop a gradient.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten

from kdrift_core.network.execute import Network, Watcher
from kdrift_core.network.program import Program
from kdrift_core.numerics.gradients.derivatives import gradients_or_zeros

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


def leak_gradients(program: Program, exact: bool = False) -> Watcher:
    """Lets gradients through activations and rounding. Gates that come from the weights alone stay exact.

    With `exact` no value changes, so that each sample takes the path that it really takes.
    """

    def watch(step: int, args: list[Any], result: Any) -> Any:
        name = program.steps[step].name
        if name in _STEPS and result.is_floating_point():
            return result + (args[0] - args[0].detach())
        if name in _SATURATING and step in program.per_batch and result.is_floating_point():
            return result + 0.01 * (args[0] - args[0].detach() if exact else args[0])
        return result

    return watch


def selects_by_input(network: Network, x: Tensor) -> bool:
    """Whether the network picks by the input, as top-k units and experts do. A probe then shows only some picks."""
    if not x.is_floating_point():
        return False
    return _chooses(network, probe_batch(network, x).requires_grad_())


@torch.enable_grad()
def has_learned_routing(network: Network, x: Tensor) -> bool:
    """Whether the weights take part in picking for each sample, so that other weights may pick other units."""
    return _chooses(network.with_state(_free(network, network.graph.keys("parameter"))), probe_batch(network, x))


@torch.enable_grad()
def _chooses(network: Network, batch: Tensor) -> bool:
    scores = []

    def watch(step: int, args: list[Any], result: Any) -> Any:
        scores.extend(_scores_behind(args, result))
        return result

    network(batch, watch)
    return bool(scores)


def reaches(logits: Tensor, sources: list[Tensor]) -> list[Tensor]:
    """For each element of each source, whether the logits move with it."""
    if not logits.requires_grad:
        return [torch.zeros_like(source, dtype=torch.bool) for source in sources]
    mix = torch.randn(logits.shape, generator=torch.Generator().manual_seed(0)).to(logits.device)
    gradients = gradients_or_zeros(logits, sources, mix)
    return [gradient.to_dense() != 0 for gradient in gradients]


@torch.enable_grad()
def reaching_parameters(network: Network, x: Tensor) -> dict[str, Tensor]:
    """For each floating-point parameter of the graph, the elements that reach the logits."""
    free = _free(network, network.graph.keys("parameter"))
    watch = leak_gradients(network.program)
    logits = network.with_state(free, watch)(probe_batch(network, x), watch)
    return dict(zip(free, reaches(logits, list(free.values())), strict=True))


@torch.enable_grad()
def used_parameters(network: Network, keys: Iterable[str], batch: Tensor) -> dict[str, Tensor]:
    """What these very samples use of some parameters: their embedding rows, their experts, and the routers."""
    free = _free(network, keys)
    leak = leak_gradients(network.program, exact=True)
    scores: list[Tensor] = []

    def watch(step: int, args: list[Any], result: Any) -> Any:
        # No gradient passes through a choice, so what it is based on counts as an output.
        scores.extend(_scores_behind(args, result))
        return leak(step, args, result)

    logits = network.with_state(free, leak)(batch, watch)
    outputs = torch.cat([output.flatten() for output in (logits, *scores)])
    return dict(zip(free, reaches(outputs, list(free.values())), strict=True))


def _free(network: Network, keys: Iterable[str]) -> dict[str, Tensor]:
    """Those of the tensors that can have a gradient, as new leaves."""
    state = network.state
    return {key: state[key].detach().requires_grad_() for key in keys if state[key].is_floating_point()}


def _scores_behind(args: list[Any], result: Any) -> list[Tensor]:
    """Where a step gives indices or a mask, those of its arguments that have a gradient."""
    if not isinstance(result, Tensor) or result.is_floating_point() or result.is_complex():
        return []
    return [leaf for leaf in tree_flatten(args)[0] if getattr(leaf, "requires_grad", False)]

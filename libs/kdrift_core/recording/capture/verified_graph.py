"""From a live model to a graph that is known to give its logits.

The pass is traced at two batch sizes. Where the traces differ only in integers, those follow the batch size and
the graph holds for any batch. Otherwise it is traced at one fixed size, and later run in padded chunks.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from kdrift_core.errors import CaptureError, is_out_of_memory
from kdrift_core.network.execute import Network
from kdrift_core.network.graph import Graph, Node, tags
from kdrift_core.network.precision import logits_agree, strict_float32
from kdrift_core.network.program import Program
from kdrift_core.recording.capture.preserve_model import preserved_model
from kdrift_core.recording.capture.trace import Trace, trace

FIXED_BATCH = 8
"""Also how many samples a capture needs."""


@dataclass(frozen=True)
class LiveModel:
    """The user's model on one task."""

    model: nn.Module
    forward: Callable[[Tensor], Tensor]
    """From inputs to `output[sample, column]`."""
    state: Callable[[], Mapping[str, Tensor]]

    def __call__(self, x: Tensor) -> Tensor:
        """The output, on the CPU."""
        with preserved_model(self.model), torch.no_grad():
            # Some models break on a batch of one.
            batch = torch.cat([x, x]) if len(x) == 1 else x
            return self._evaluate(self._place(batch))[: len(x)].detach().float().cpu().clone()

    def trace(self, x: Tensor) -> Trace:
        """The operators of one pass."""
        with preserved_model(self.model):
            return trace(self.model, self.state(), self._evaluate, self._place(x))

    @property
    def device(self) -> torch.device:
        """Where the model takes its input."""
        return next((tensor.device for tensor in self.model.parameters()), torch.device("cpu"))

    def _place(self, x: Tensor) -> Tensor:
        wide = any(tensor.dtype == torch.float64 for tensor in self.model.parameters())
        floats = torch.float64 if wide and x.dtype == torch.float64 else torch.float32
        return x.to(self.device, floats if x.is_floating_point() else x.dtype, copy=True)

    def _evaluate(self, x: Tensor) -> Tensor:
        # This is part of the pass, since some layers merge weights when they switch to eval mode.
        self.model.eval()
        return self.forward(x)


@dataclass(frozen=True)
class Capture:
    """A graph and the tensors that it reads beside the state dict."""

    graph: Graph
    constants: dict[str, Tensor]


def capture(
    live: LiveModel,
    columns: Sequence[int],
    spare: Tensor,
    check: tuple[Tensor, Tensor],
    whole: Callable[[], Iterator[tuple[Tensor, Tensor]]],
) -> Capture:
    """Trace on the `spare` samples, and verify on the `check` samples and their live logits.

    A pass that makes discrete choices from its input is verified on the `whole` test set too, given as batches
    of inputs and live logits. Raises `CaptureError` with the reason if there is no faithful graph.
    """
    reads: list[str] = []
    for batch, traced in _candidates(live, spare):
        reads = traced.input_reads
        graph = Graph(nodes=traced.nodes, batch=batch, frozen=traced.weight_reads)
        with torch.no_grad(), strict_float32():
            network = Network(Program(graph, live.device), live.state(), traced.constants, columns)
        thorough = bool(reads) or traced.discrete
        holds, independent = _verify(network, chain([check], whole() if thorough else ()), thorough)
        if holds and (independent or batch is None):
            return Capture(graph.model_copy(update={"coupled": not independent}), traced.constants)
    if reads:
        raise CaptureError(f"it reads values of its input into Python or NumPy, at {'; '.join(reads[:3])}")
    raise CaptureError(
        "its operators do not give its logits on other samples, so a part of it runs outside PyTorch, "
        "depends on the batch or on earlier calls, or magnifies float32 rounding beyond 0.1%"
    )


def _candidates(live: LiveModel, spare: Tensor) -> Iterator[tuple[int | None, Trace]]:
    two, three = live.trace(spare[:2]), live.trace(spare[2:5])
    same_constants = two.constants.keys() == three.constants.keys() and all(
        torch.equal(tensor.nan_to_num(), three.constants[name].nan_to_num()) for name, tensor in two.constants.items()
    )
    if same_constants:
        with suppress(ValueError):
            two.nodes = [Node(**node) for node in _any_batch(*([vars(n) for n in t.nodes] for t in (two, three)))]
            if not any(map(_may_have_a_limit, two.nodes)):
                yield None, two
    yield FIXED_BATCH, live.trace(spare[:FIXED_BATCH])


def _may_have_a_limit(node: Node) -> bool:
    """A split of the batch, or a slice as long as the batch, shows its limit only at larger sizes."""
    if node.name in ("slice", "narrow"):
        return any("batch" in tag for tag in tags(node.args))
    return node.name == "split" and node.args[2:] in ([], [0])


def _any_batch(two: Any, three: Any) -> Any:
    """What two traces have in common. Raises `ValueError` if they differ in more than integer arguments."""
    if two == three:
        return two
    if type(two) is int and type(three) is int:
        return {"batch": [three - two, 3 * two - 2 * three]}
    if isinstance(two, list) and isinstance(three, list):
        return [_any_batch(a, b) for a, b in zip(two, three, strict=True)]
    if isinstance(two, dict) and isinstance(three, dict) and two.keys() == three.keys() and "node" not in two:
        return {key: _any_batch(value, three[key]) for key, value in two.items()}
    raise ValueError


def _verify(network: Network, batches: Iterator[tuple[Tensor, Tensor]], thorough: bool) -> tuple[bool, bool]:
    """Whether the graph gives the live logits, and whether a sample's logits ignore its companions."""
    independent = True
    try:
        with strict_float32():
            for x, live in batches:
                if not logits_agree(network.logits(x, len(x)), live):
                    return False, False
                count = len(x) if thorough else 2
                independent = independent and logits_agree(network.logits(x[:count], 2), live[:count])
    except (RuntimeError, IndexError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        return False, False
    return True, independent

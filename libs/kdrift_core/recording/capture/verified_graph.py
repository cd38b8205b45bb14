"""Captures a live model's forward pass as a graph, and verifies that the graph gives the model's logits.

The pass is traced with two samples and with three. If the traces differ only in integers, those are taken to be linear
in the batch size, and the graph is valid for any batch. Otherwise the pass is traced at one fixed batch size, and its
inputs are later split and padded to that size.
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
"""The batch size of a graph that is not valid for every size. A capture needs this many samples."""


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
        """A copy of the input on the model's device. Floats become float32, unless model and input are both float64."""
        has_float64 = any(tensor.dtype == torch.float64 for tensor in self.model.parameters())
        floats = torch.float64 if has_float64 and x.dtype == torch.float64 else torch.float32
        return x.to(self.device, floats if x.is_floating_point() else x.dtype, copy=True)

    def _evaluate(self, x: Tensor) -> Tensor:
        # Switching to eval mode is traced too, because some layers, such as LoRA's, merge their weights when they do.
        self.model.eval()
        return self.forward(x)


@dataclass(frozen=True)
class Capture:
    """A graph, and the tensors that it reads which are not in the state dict."""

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
    """Traces to try, each with the batch size that it requires. First, if possible, one for any size (None)."""
    two, three = live.trace(spare[:2]), live.trace(spare[2:5])
    same_constants = two.constants.keys() == three.constants.keys() and all(
        torch.equal(tensor.nan_to_num(), three.constants[name].nan_to_num()) for name, tensor in two.constants.items()
    )
    if same_constants:
        with suppress(ValueError):
            merged = _any_batch([vars(node) for node in two.nodes], [vars(node) for node in three.nodes])
            two.nodes = [Node(**fields) for fields in merged]
            if not any(map(_may_have_a_limit, two.nodes)):
                yield None, two
    yield FIXED_BATCH, live.trace(spare[:FIXED_BATCH])


def _may_have_a_limit(node: Node) -> bool:
    """Whether a node may fail on larger batches than were traced.

    A split along the batch axis gives more parts then, and a slice as long as the batch may outgrow its tensor.
    """
    if node.name in ("slice", "narrow"):
        return any("batch" in tag for tag in tags(node.args))
    splits_first_axis = node.args[2:] in ([], [0])
    return node.name == "split" and splits_first_axis


def _any_batch(two: Any, three: Any) -> Any:
    """Merge the traces of two and of three samples. An integer that differs becomes linear in the batch size.

    Raises `ValueError` if they differ in anything else.
    """
    if two == three:
        return two
    if type(two) is int and type(three) is int:
        per_sample = three - two
        return {"batch": [per_sample, two - 2 * per_sample]}
    if isinstance(two, list) and isinstance(three, list):
        return [_any_batch(a, b) for a, b in zip(two, three, strict=True)]
    if isinstance(two, dict) and isinstance(three, dict) and two.keys() == three.keys() and "node" not in two:
        return {key: _any_batch(value, three[key]) for key, value in two.items()}
    raise ValueError


def _verify(network: Network, batches: Iterator[tuple[Tensor, Tensor]], thorough: bool) -> tuple[bool, bool]:
    """Whether the graph gives the live logits, and whether each sample's logits are independent of its batch.

    Independence is tested by running the samples again in pairs: all of them if `thorough`, and else the first pair.
    """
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

"""A graph made ready to run, as numbered steps. These terms are used throughout the core:

- A **step** is one call of an operator. Step k comes from node k of the graph, and step 0 supplies the input.
- A **fixed** step depends only on weights and constants, as `weight * mask` does. It is computed once for each set of
  weights. Every other step is run for each batch.
- A BatchNorm is **folded** when it is merged into the convolution before it (Jacob et al., 2018), which saves a pass
  over the activations. With `gain = scale / sqrt(variance + epsilon)`, each filter gets the weight `gain * weight` and
  the bias `gain * (bias - mean) + shift`. The fixed steps that compute these are numbered after the graph's nodes.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kdrift_core.network.graph import Graph
from kdrift_core.network.steps import Ref, Step, make_step

INPUT = 0
"""The step that supplies the batch."""
_MAKE_NEW_TENSORS = ("convolution", "linear", "batch_norm", "add")


class Program:
    """The steps of a graph, split into the fixed ones and those that are run for each batch."""

    def __init__(self, graph: Graph, device: torch.device, fold: bool = True) -> None:
        self.graph = graph
        self.device = device
        self.steps = {index: make_step(node, device) for index, node in enumerate(graph.nodes)}
        self.output = len(graph.nodes) - 1
        self.per_batch = {INPUT}
        """The steps that depend on the input or on the batch size."""
        for index, step in self.steps.items():
            if step.uses_batch_size or self.per_batch.intersection(step.inputs):
                self.per_batch.add(index)

        self.weighted = {
            index: step.args[1].step
            for index, step in self.steps.items()
            if step.name in ("convolution", "linear")
            and index in self.per_batch
            and step.args[1].step not in self.per_batch
        }
        """For each convolution or linear step with a fixed weight, the step that gives that weight before folding."""
        self.gains: dict[int, int] = {}
        """For each convolution with a folded BatchNorm, the step that gives `gain[filter]`."""
        if fold:
            self._fold_batch_norms()

        self.fixed = [index for index in self.steps if index not in self.per_batch]
        self.order = sorted(self.per_batch - {INPUT})
        """The steps to run for each batch, in order."""
        self.freed_after = self._last_reads()
        """For each step, the results that no later step reads."""
        self.in_place_relus = self._in_place_relus()
        """For each ReLU that may overwrite its input because nothing else reads it, the step that makes that input."""

    def _reader_counts(self) -> Counter[int]:
        return Counter(source for step in self.steps.values() for source in step.inputs)

    def _last_reads(self) -> dict[int, list[int]]:
        last_reader = {source: index for index in self.order for source in self.steps[index].inputs}
        found: dict[int, list[int]] = {index: [] for index in self.order}
        for source, index in last_reader.items():
            found[index].append(source)
        return found

    def _in_place_relus(self) -> dict[int, int]:
        readers = self._reader_counts()
        relus = {index: self.steps[index].inputs[0] for index in self.order if self.steps[index].name == "relu"}
        return {
            index: source
            for index, source in relus.items()
            if readers[source] == 1 and self.steps[source].name in _MAKE_NEW_TENSORS
        }

    def _fold_batch_norms(self) -> None:
        readers = self._reader_counts()
        weight_uses = Counter(self.weighted.values())
        for index, norm in list(self.steps.items()):
            if norm.name != "batch_norm":
                continue
            uses_batch_statistics = norm.args[5]
            if uses_batch_statistics or self.per_batch.intersection(norm.inputs[1:]):
                continue
            source = norm.args[0].step
            conv = self.steps[source]
            if source not in self.weighted or conv.name != "convolution":
                continue
            is_transposed = conv.args[6]
            # Folding changes the convolution's output and weight, so nothing else may read either of them.
            is_shared = readers[source] > 1 or weight_uses[self.weighted[source]] > 1
            bias_varies = conv.inputs[-1] in self.per_batch
            if not (is_transposed or is_shared or bias_varies):
                self._fold(source, index)

    def _fold(self, conv_index: int, norm_index: int) -> None:
        """Give the convolution the folded weight and bias, and make the BatchNorm step pass its input on."""
        conv = self.steps[conv_index]
        norm = self.steps[norm_index]
        x, weight, bias, *window = conv.args
        _, scale, shift, mean, variance, _, _, epsilon, *_ = norm.args
        gain = self._append(_gain, [scale, variance, epsilon])
        folded_weight = self._append(_folded_weight, [weight, gain])
        folded_bias = self._append(_folded_bias, [bias, gain, mean, shift])
        self.steps[conv_index] = replace(conv, args=[x, folded_weight, folded_bias, *window])
        self.steps[norm_index] = Step("batch_norm", lambda x: x, [Ref(conv_index)], module=norm.module)
        self.gains[conv_index] = gain.step

    def _append(self, function: Callable[..., Tensor], args: list[Any]) -> Ref:
        index = len(self.steps)
        self.steps[index] = Step("folding", function, args)
        return Ref(index)


def _gain(scale: Tensor | None, variance: Tensor, epsilon: float) -> Tensor:
    return (1 if scale is None else scale) * (variance + epsilon).rsqrt()


def _folded_weight(weight: Tensor, gain: Tensor) -> Tensor:
    return weight * gain.reshape(-1, *[1] * (weight.ndim - 1))


def _folded_bias(bias: Tensor | None, gain: Tensor, mean: Tensor, shift: Tensor | None) -> Tensor:
    return ((0 if bias is None else bias) - mean) * gain + (0 if shift is None else shift)

"""A program with its weights: the network that the analyses evaluate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from kdrift_core.errors import InvalidRunError
from kdrift_core.network.precision import single_precision
from kdrift_core.network.program import Program, Step, resolve

State = Mapping[str, Tensor]
Watcher = Callable[[int, list[Any], Any], Any]
"""Is given each step's index, arguments and result, and returns the result to go on with."""


class StepError(InvalidRunError, RuntimeError):
    """A step that fails. One that passed the logit check may still do so on another batch or other weights."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The graph does not run on its weights and data ({reason}). Record the run again.")
        self.reason = reason


class Network:
    """One stage's forward pass on one task. Calling it gives `logits[sample, allowed class]`."""

    def __init__(
        self,
        program: Program,
        state: Mapping[str, Tensor],
        constants: Mapping[str, Tensor],
        columns: Sequence[int],
        watch: Watcher | None = None,
    ) -> None:
        self.program, self.graph, self.device = program, program.graph, program.device
        self.state = {key: self.place(state[key]) for key in dict.fromkeys(self.graph.keys("parameter", "buffer"))}
        self.constants = {key: self.place(constants[key]) for key in dict.fromkeys(self.graph.keys("constant"))}
        self.columns = list(columns)
        self._columns = torch.tensor(self.columns, device=self.device)
        self._width = max(self.columns) + 1
        self.fixed: dict[int, Any] = {}
        """The results of the steps that depend on the weights alone."""
        for index in program.fixed:
            step = program.steps[index]
            if step.function is None:
                self.fixed[index] = (self.constants if step.name == "constant" else self.state)[step.args[0]]
            else:
                self.fixed[index] = _call(index, step, self.fixed, 0, watch)

    def place(self, tensor: Tensor) -> Tensor:
        """A tensor on this device, in float32 unless it holds integers, and channels-last if it is 4-D."""
        tensor = tensor.to(self.device, single_precision(tensor.dtype))
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    def with_state(self, changes: Mapping[str, Tensor], watch: Watcher | None = None) -> "Network":
        """The same forward pass with some other weights."""
        return Network(self.program, {**self.state, **changes}, self.constants, self.columns, watch)

    def unfolded(self) -> "Network":
        """The same network with BatchNorm as steps of its own, so that a convolution gives its own output."""
        return Network(Program(self.graph, self.device, fold=False), self.state, self.constants, self.columns)

    def __call__(self, x: Tensor, watch: Watcher | None = None) -> Tensor:
        """Run one batch from `batches`."""
        return self.finish({0: x}, len(x), self.program.order, watch)

    def finish(self, known: dict[int, Any], batch: int, steps: Sequence[int], watch: Watcher | None = None) -> Tensor:
        """The logits, from the results of some steps and the steps that remain."""
        program, values = self.program, self.fixed | known
        unobserved = watch is None and not torch.is_grad_enabled()
        for index in steps:
            source = program.overwrites.get(index)
            if unobserved and source is not None and source not in known:
                values[index] = values[source].relu_()
            else:
                values[index] = _call(index, program.steps[index], values, batch, watch)
            for source in program.spent[index]:
                del values[source]
        output = values[program.output]
        shape = output.shape if isinstance(output, Tensor) else ()
        if len(shape) != 2 or shape[0] != batch or shape[1] < self._width:
            raise StepError(f"its output is not {batch} rows of at least {self._width} columns")
        return output.index_select(1, self._columns).float()

    def batches(self, x: Tensor, size: int) -> Iterator[tuple[Tensor, int]]:
        """Batches that the graph can take, each with the number of its samples that are not padding."""
        for part in x.split(self.graph.batch or size):
            yield self.place(self.pad(part)), len(part)

    def pad(self, rows: Tensor) -> Tensor:
        """Repeat the last row up to the graph's fixed batch, or up to two: `squeeze()` breaks a batch of one."""
        missing = (self.graph.batch or 2) - len(rows)
        if missing <= 0:
            return rows
        return torch.cat([rows, rows[-1:].expand(missing, *rows.shape[1:])])

    @torch.no_grad()
    def logits(self, x: Tensor, size: int) -> Tensor:
        """The logits of any number of samples, `size` at a time."""
        return torch.cat([self(batch)[:count] for batch, count in self.batches(x, size)])


def _call(index: int, step: Step, values: dict[int, Any], batch: int, watch: Watcher | None) -> Any:
    assert step.function is not None
    args = resolve(step.args, values, batch)
    try:
        result = step.function(*args, **{name: resolve(v, values, batch) for name, v in step.kwargs.items()})
    except (torch.cuda.OutOfMemoryError, MemoryError):
        # Smaller batches may help.
        raise
    except Exception as error:
        raise StepError(f"node {index}, {step.name}: {error!s:.500}") from error
    return result if watch is None else watch(index, args, result)

"""How much to work on at once: on a CPU what stays in each core's cache, on a GPU what fits its free memory."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from kdrift_core.network.execute import Network
from kdrift_core.numerics.shapes import size_in_bytes

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_BATCH = 4096
MAX_LANES = 8
"""Beyond this, threads would queue for the interpreter. Further cores work within each lane's operators."""
CPU_BYTES = 3 * 2**29

memory_share: ContextVar[float] = ContextVar("memory_share", default=1.0)
"""Lowered for another try after the memory ran out."""


def memory_bytes(device: torch.device) -> int:
    """The size for all that the batches in progress keep alive."""
    total = CPU_BYTES
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        total = (torch.cuda.mem_get_info(device)[0] + idle) // 3
    return int(total * memory_share.get())


def block_bytes(device: torch.device) -> int:
    """The size for one tensor that the next operator reads."""
    return min(memory_bytes(device) // 16, 2**30) if device.type == "cuda" else 2**21


@dataclass(frozen=True)
class BatchPlan:
    """A batch size, and how many batches run side by side.

    One thread for each batch beats all threads on each operator: small operators do not scale, and threads that
    wait for each other crawl when the machine is shared.
    """

    size: int
    lanes: int
    flexible: bool = False
    """Whether a smaller batch gives the same results, and costs less."""

    def balanced_for(self, count: int) -> "BatchPlan":
        """The pace at which this many samples keep every lane busy to the end."""
        if not self.flexible:
            return self
        batches = self.lanes * max(math.ceil(count / (self.size * self.lanes)), 1)
        return replace(self, size=max(math.ceil(count / batches), 2))

    def map(self, function: Callable[[Item], Output], items: Iterable[Item]) -> Iterator[Output]:
        """The outputs in order, computed without gradients unless `function` turns them on."""
        function, threads = torch.no_grad()(function), torch.get_num_threads()
        if self.lanes == 1:
            yield from map(function, items)
            return

        def start() -> None:
            # A thread takes the global setting at its first operator, so that must come before its own.
            torch.get_num_threads()
            torch.set_num_threads(max(threads // self.lanes, 1))

        pending: deque[Future[Output]] = deque()
        try:
            with ThreadPoolExecutor(self.lanes, initializer=start) as pool:
                for item in items:
                    pending.append(pool.submit(function, item))
                    if len(pending) > self.lanes:
                        yield pending.popleft().result()
                yield from (future.result() for future in pending)
        finally:
            torch.set_num_threads(threads)


def plan_batches(network: Network, x: Tensor, order: int = 0, size: int | None = None) -> BatchPlan:
    """The pace for inputs like `x`, with derivatives of this order, or at a given batch size."""
    sizes, device = _activation_bytes(network, x), network.device
    alive, budget = (6 * max(sizes), 2 * sum(sizes), 8 * sum(sizes))[order], memory_bytes(device)
    lanes = min(torch.get_num_threads(), MAX_LANES) if device.type == "cpu" else 1
    size = network.graph.batch or size
    if flexible := size is None:
        # Each batch reads all the weights, which a larger one repays.
        weights = sum(map(size_in_bytes, network.state.values()))
        size = max(block_bytes(device) // max(sizes), 8 * weights // sum(sizes))
        size = max(min(size, budget // (alive * lanes), MAX_BATCH), 2)
    assert size is not None
    return BatchPlan(size, max(min(lanes, budget // (alive * size)), 1), flexible)


@torch.no_grad()
def _activation_bytes(network: Network, x: Tensor) -> list[int]:
    """The size of the input, and of each new tensor, for one sample."""
    sizes, batch = [size_in_bytes(x[0])], network.place(network.pad(x[:1]))

    def measure(step: int, args: list[Any], result: Any) -> Any:
        if isinstance(result, Tensor) and not any(_overlap(result, arg) for arg in args):
            sizes.append(size_in_bytes(result) // len(batch))
        return result

    network(batch, measure)
    return sizes


def _overlap(result: Tensor, argument: Any) -> bool:
    return isinstance(argument, Tensor) and result.untyped_storage().data_ptr() == argument.untyped_storage().data_ptr()

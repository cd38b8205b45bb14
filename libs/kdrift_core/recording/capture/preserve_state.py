"""Undoes what running a user's code may change in their containers, arrays and random generators."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
import torch

MAX_DEPTH = 8
MAX_ITEMS = 1000
"""A longer container is taken for data, such as a replay buffer. It is restored, but its items are not searched."""
MAX_ARRAY_BYTES = 2**24


@contextmanager
def own_randomness(*holders: Any) -> Iterator[None]:
    """Seed the global random generators within the block, so that recording neither depends on nor changes training.

    Their states are restored afterwards, and so are those of any generators nested in `holders`.
    """
    found = (item for item in nested_objects(holders, objects=True) if isinstance(item, _GENERATORS))
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with preserved_contents([random, np.random, *found]), torch.random.fork_rng(devices=devices):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        yield


_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def nested_objects(roots: Iterable[Any], objects: bool = False) -> list[Any]:
    """The roots and everything nested in their containers, each once. With `objects`, attributes are followed too."""
    found: dict[int, Any] = {}
    level = list(roots)
    # Following an attribute takes two levels: the object's `__dict__`, and then the value.
    for _ in range(2 * MAX_DEPTH if objects else MAX_DEPTH):
        level = [found.setdefault(id(item), item) for item in level if id(item) not in found]
        level = [part for item in level for part in _parts(item, objects)]
    return list(found.values())


@contextmanager
def preserved_contents(items: Iterable[Any]) -> Iterator[None]:
    """After the block, restore the contents of each container, array and random generator among the items."""
    restorers = list(filter(None, map(_restorer, items)))
    try:
        yield
    finally:
        for restore in restorers:
            restore()


def _parts(item: Any, objects: bool) -> Iterable[Any]:
    if isinstance(item, dict | list | tuple | deque):
        if len(item) > MAX_ITEMS:
            return ()
        return item.values() if isinstance(item, dict) else item
    if objects and not isinstance(item, type | ModuleType) and hasattr(item, "__dict__"):
        return [vars(item)]
    return ()


def _restorer(item: Any) -> Callable[[], Any] | None:
    """A function that gives the item its present contents again, or None if it is of no kind that can be restored."""
    if isinstance(item, dict):
        return partial(_refill, item, dict(item))
    if isinstance(item, list):
        return partial(item.__setitem__, slice(None), list(item))
    if isinstance(item, set | deque):
        return partial(_refill, item, list(item))
    if isinstance(item, np.ndarray) and item.flags.writeable and item.nbytes <= MAX_ARRAY_BYTES:
        return partial(np.copyto, item, item.copy())
    if isinstance(item, np.random.Generator):
        return partial(setattr, item.bit_generator, "state", item.bit_generator.state)
    if item is np.random or isinstance(item, np.random.RandomState | torch.Generator):
        generator: Any = item
        return partial(generator.set_state, generator.get_state())
    if item is random or type(item) is random.Random:
        return partial(item.setstate, item.getstate())
    return None


def _refill(container: Any, content: Any) -> None:
    if isinstance(container, dict):
        # Change only what differs. Other threads may be reading the dict, and a subclass may forbid writes.
        for key in container.keys() - content.keys():
            del container[key]
        for key, value in content.items():
            if key not in container or container[key] is not value:
                container[key] = value
    elif isinstance(container, set):
        container.clear()
        container.update(content)
    else:
        container.clear()
        container.extend(content)

"""Puts back what reading a user's objects may change in them: their containers, arrays and random generators."""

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
"""A longer container is data, such as a replay buffer. It is put back, but not looked into."""
MAX_ARRAY_BYTES = 2**24


@contextmanager
def own_randomness(*holders: Any) -> Iterator[None]:
    """Give the block seeded global generators. Their states come back after it, as do those within `holders`."""
    found = (item for item in nested_objects(holders, objects=True) if isinstance(item, _GENERATORS))
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with preserved_contents([random, np.random, *found]), torch.random.fork_rng(devices=devices):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        yield


_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


def nested_objects(roots: Iterable[Any], objects: bool = False) -> list[Any]:
    """All that these hold through containers and, with `objects`, through attributes. Each comes once."""
    found: dict[int, Any] = {}
    level = list(roots)
    for _ in range(MAX_DEPTH * (1 + objects)):
        level = [found.setdefault(id(item), item) for item in level if id(item) not in found]
        level = [part for item in level for part in _parts(item, objects)]
    return list(found.values())


@contextmanager
def preserved_contents(items: Iterable[Any]) -> Iterator[None]:
    """Each container, array and generator among these has its present content again after the block."""
    undo = [step for item in items if (step := _undo(item))]
    try:
        yield
    finally:
        for step in undo:
            step()


def _parts(item: Any, objects: bool) -> Iterable[Any]:
    if isinstance(item, dict | list | tuple | deque):
        return () if len(item) > MAX_ITEMS else item.values() if isinstance(item, dict) else item
    if objects and not isinstance(item, type | ModuleType) and hasattr(item, "__dict__"):
        return [vars(item)]
    return ()


def _undo(item: Any) -> Callable[[], Any] | None:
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
        # Other threads may read it meanwhile, and a subclass may forbid writes, so only what differs is touched.
        for key in container.keys() - content.keys():
            del container[key]
        for key, value in content.items():
            if key not in container or container[key] is not value:
                container[key] = value
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(content)

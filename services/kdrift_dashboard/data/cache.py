"""A lock around cachetools' least-recently-used cache, so that the threads of all requests can share one."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Generic, TypeVar

from cachetools import LRUCache

Value = TypeVar("Value")


class BoundedCache(Generic[Value]):
    """Holds values up to a total size of `capacity`. By default each value has the size 1."""

    def __init__(self, capacity: int, size_of: Callable[[Value], int] = lambda _: 1) -> None:
        # cachetools refuses a value that is larger than the cache. With its size capped, the value evicts all others
        # and is kept, so a very large result is not fetched again for every panel that shows it.
        self._values: LRUCache[Hashable, Value] = LRUCache(
            capacity, getsizeof=lambda value: min(size_of(value), capacity)
        )
        self._lock = Lock()

    def get(self, key: Hashable) -> Value | None:
        """The value under `key`, or None if there is none or it was evicted."""
        with self._lock:
            return self._values.get(key)

    def put(self, key: Hashable, value: Value) -> Value:
        """Store and return `value`. The least recently used values are evicted to make room."""
        with self._lock:
            self._values[key] = value
        return value

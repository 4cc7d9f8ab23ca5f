"""Values derived from arrays, such as their copies on a GPU, that the stages of one run share."""

from collections.abc import Callable, Hashable
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary


class ArrayCache:
    """An entry lives as long as its source array does, so a value must not refer to its source.

    Sources are compared by identity. A cache lasts for one run, during which no source is modified.
    """

    def __init__(self) -> None:
        self._entries_by_source = WeakIdKeyDictionary()

    def get(self, source: object, key: Hashable) -> Any:
        """Return the entry of `source` under `key`, or None."""
        return self._entries_by_source.get(source, {}).get(key)

    def put(self, source: object, key: Hashable, value: object) -> None:
        self._entries_by_source.setdefault(source, {})[key] = value

    def pop(self, source: object, key: Hashable) -> Any:
        """Remove and return the entry of `source` under `key`, or None."""
        return self._entries_by_source.get(source, {}).pop(key, None)

    def get_or_create[T](self, source: object, key: Hashable, create: Callable[[], T]) -> T:
        if (value := self.get(source, key)) is None:
            self.put(source, key, value := create())
        return value

    def clear(self) -> None:
        self._entries_by_source.clear()

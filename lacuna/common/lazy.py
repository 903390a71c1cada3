"""A mapping whose values are too large to hold together."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

_Value = TypeVar("_Value")


class LazyMapping(Mapping[str, _Value]):
    """A mapping that fetches a value on every lookup, and caches nothing."""

    def __init__(self, names: Collection[str], fetch: Callable[[str], _Value]) -> None:
        self._names, self._fetch = names, fetch

    def __getitem__(self, name: str) -> _Value:
        if name not in self._names:
            raise KeyError(name)
        return self._fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

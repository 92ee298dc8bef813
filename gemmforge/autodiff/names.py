"""Names for what a derived recipe adds."""

import itertools
from collections.abc import Iterable

_RESERVED = ("a", "b", "a2", "b2", "a3", "b3", "acc", "out", "offsets", "gather", "scatter", "inf")
_LONGEST = 64


class Names:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = (), reserved: Iterable[str] = _RESERVED) -> None:
        self._taken = {*reserved, *taken}

    def new(self, wish: str) -> str:
        wish = wish.replace(" ", "_")[:_LONGEST]
        numbered = itertools.chain([wish], (f"{wish}_{number}" for number in itertools.count(2)))
        self._taken.add(name := next(name for name in numbered if name not in self._taken))
        return name

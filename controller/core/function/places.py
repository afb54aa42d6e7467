"""The places for calls that wait. Nobody gets all that are left, so some always remain for the others."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from controller.causes import Cause
from controller.problem import Blocked, Owner, Problem
from controller.records import Key

# How many places each may hold for every one that is still free
PER_NAMESPACE, PER_FUNCTION = 3, 1


class Places:
    def __init__(self, count: Callable[[], int]) -> None:
        """`count` gives how many there are just now."""
        self._count = count
        self._taken = 0
        self._held: Counter[str | Key] = Counter()

    @contextlib.contextmanager
    def take(self, namespace: str, function: Key | None = None) -> Iterator[None]:
        """Raises Blocked if there is none for this caller."""
        shares: dict[str | Key, int] = {function: PER_FUNCTION} if function else {}
        shares[namespace] = PER_NAMESPACE
        for holder, share in shares.items():
            if self._held[holder] >= share * (self._count() - self._taken):
                whose = f"Function {holder}" if holder is function else f"namespace {holder}"
                message = f"{self._held[holder]} calls of {whose} are waiting already, which is its share"
                raise Blocked(Problem(Cause.OVERLOAD, message, Owner.PLATFORM))
        self._taken += 1
        self._held.update(shares.keys())
        try:
            yield
        finally:
            self._taken -= 1
            for holder in shares:
                self._held[holder] -= 1
                if not self._held[holder]:
                    del self._held[holder]

"""What has been touched, and is still to be visited by `settle`."""

from typing import Any, TypeVar

T = TypeVar("T")


class Agenda:
    def __init__(self) -> None:
        self._marked: dict[type, dict[Any, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._marked)

    def mark(self, *items: object) -> None:
        for item in items:
            self._marked.setdefault(type(item), {})[item] = None

    def take(self, kind: type[T]) -> dict[T, None]:
        """Each once, in the order in which they were first marked."""
        return self._marked.pop(kind, {})

"""Reads the annotations that users write. One that makes no sense is ignored, and noted as a problem."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from controller.records.meta import MOST_NAMED, whole_number

T = TypeVar("T")

SHOWN = 40  # characters of a wrong value
_LIKE_OURS = re.compile(r"(fission[-.]|fission\.io/)?warm-?pool\b", re.IGNORECASE)


class Annotations:
    def __init__(self, items: Mapping[str, object], labels: Collection[str]) -> None:
        self._items = items
        self._labels = labels
        self._known: list[str] = []
        self._problems: list[str] = []

    def read(self, name: str, parse: Callable[[str], T | None], expected: str) -> T | None:
        if not (text := self.text(name)):
            return None
        if (value := parse(text.lower())) is None:
            self.ignore(name, f"{text[:SHOWN]!r} is not {expected}")
        return value

    def text(self, name: str) -> str:
        self._known.append(name)
        return "" if (value := self._items.get(name)) is None else str(value).strip()

    def number(self, name: str, most: int) -> int | None:
        def parse(text: str) -> int | None:
            return number if (number := whole_number(text)) is not None and number <= most else None

        return self.read(name, parse, f"a whole number from 0 to {most}")

    def ignore(self, name: str, why: str) -> None:
        self._problems.append(f"annotation {name} is ignored: {why}")

    def problems(self) -> tuple[str, ...]:
        """Call it last: it also names those under our prefix, or one like it, that nothing has read."""
        ours = (name for name in self._items if self._is_like_ours(name))
        for name in [name for name in ours if name not in self._known][: MOST_NAMED + 1]:  # difflib is slow
            (closest,) = difflib.get_close_matches(name.lower(), self._known, n=1, cutoff=0)
            self.ignore(name, f"this kind has none of that name; the closest is {closest}")
        misplaced = (name for name in self._known if name in self._labels)
        return *self._problems, *(f"label {name} is ignored: it must be an annotation" for name in misplaced)

    def _is_like_ours(self, name: str) -> bool:
        prefix, _, rest = name.lower().partition("/")
        if _LIKE_OURS.match(name):
            return True
        return f"warmpool/{rest}" in self._known and bool(
            difflib.get_close_matches(prefix, ("warmpool", "fission.io"), cutoff=0.8)
        )

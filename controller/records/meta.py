"""Pieces that several records share."""

import re
import string
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Self

from shared.wire import shortened

MOST_NAMED = 20  # problems of one object


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def parse(cls, text: str) -> Self:
        namespace, _, name = text.partition("/")
        return cls(namespace, name)


def few(problems: Sequence[str]) -> tuple[str, ...]:
    """Short enough to keep, and to show in a status report."""
    more = ["there are more, to be named once these are mended"] if len(problems) > MOST_NAMED else []
    return (*map(shortened, problems[:MOST_NAMED]), *more)


def unix_time(stamp: str | None) -> float:
    return datetime.fromisoformat(stamp).timestamp() if stamp else 0.0


def stored_number(value: object) -> float:
    """From JSON that anyone may have written. Raises ValueError for one that we could not work with."""
    if not (isinstance(value, int | float) and -(2**53) < value < 2**53):
        raise ValueError(f"{value!r:.40} is no number, or too large")
    return value


def whole_number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text.strip()) else None


_SCALE = {"n": 1e-9, "u": 1e-6, "m": 1e-3}
_SCALE |= {letter: 1000.0**power for power, letter in enumerate("kMGTPE", 1)}
_SCALE |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTPE", 1)}


def amount(quantity: str) -> float:
    """Cores or bytes, from a quantity as the API server spells it."""
    number = quantity.rstrip(string.ascii_letters)
    if (suffix := quantity[len(number) :]) and suffix not in _SCALE:
        raise ValueError(f"{quantity!r} is not a quantity")
    return float(number) * _SCALE.get(suffix, 1)

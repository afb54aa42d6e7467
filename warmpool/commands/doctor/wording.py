"""Says a cause once, however many objects have it."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

NAMED = 5  # the rest are counted


def by_cause(troubles: Iterable[tuple[str, T]]) -> list[tuple[str, T]]:
    """From pairs of a name and a cause, one pair for each cause, with all of its names."""
    names: dict[T, list[str]] = {}
    for name, cause in troubles:
        names.setdefault(cause, []).append(name)
    return [(listed(list(dict.fromkeys(found))), cause) for cause, found in names.items()]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more

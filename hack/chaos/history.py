"""What happened in a run, as plain data for the judge. Times are by the machine's clock, as in the logs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from shared.wire import Json


@dataclass
class Lease:
    """From a caller's side. It was granted between `asked` and `got`, and was held until `returned`."""

    function: Json  # the one that was called
    address: str
    asked: float
    got: float
    returned: float = math.inf  # the untap was sent
    settled: float = math.inf  # and can no longer be on its way


@dataclass(frozen=True)
class Answer:
    function: Json  # the one that was called
    address: str
    time: float  # when the address was lent
    body: Json | None  # None if nothing is at that address, or the pod there does not hold the function
    seconds: float = 0  # that the call then took
    entrypoint: str = ""  # of that function in the simulated pod at that address, even if it never answered


class Change(NamedTuple):
    time: float
    value: str  # an entry point, or a password


@dataclass(frozen=True)
class BadDeploy:
    function: str
    entrypoint: str
    good_address: str  # of a pod with proven code
    began: float
    loaded: float
    ended: float


@dataclass(frozen=True)
class Span:
    start: float
    end: float = math.inf

    def overlaps(self, start: float, end: float) -> bool:
        return self.start <= end and start <= self.end


class Losses:
    """The times in which a fault excuses something, by the address or the function that it struck."""

    def __init__(self) -> None:
        self._spans: dict[str, list[Span]] = {}

    def add(self, struck: str, start: float, end: float) -> None:
        self._spans.setdefault(struck, []).append(Span(start, end))

    def cover(self, struck: str, start: float, end: float) -> bool:
        return any(span.overlaps(start, end) for span in self._spans.get(struck, ()))

"""How a function's calls have ended in this term. Leases show their times, and routers their statuses."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from controller.core.revision import Revision

RECENT_CALLS, RECENT_SECONDS = 20, 600.0
LEAST_ERRORS = 3


class Counted(NamedTuple):
    """By routers."""

    calls: int = 0
    errors: int = 0  # a status of 500 or more
    timeouts: int = 0  # of those

    def plus(self, other: "Counted") -> "Counted":
        return Counted(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def since(self, earlier: "Counted") -> "Counted":
        """A router that has restarted counts from zero again."""
        if self.calls < earlier.calls:
            return self
        return Counted(*(max(0, mine - theirs) for mine, theirs in zip(self, earlier, strict=True)))


@dataclass(slots=True)
class Calls:
    leased: int = 0
    leased_seconds: float = 0
    timeouts: int = 0  # that we have seen ourselves
    routed: Counted = Counted()  # noqa: RUF009
    _recent_calls: float = 0
    _recent_errors: float = 0
    _revision: str = ""  # which those two are of
    _error_at: float = -math.inf

    def count(self, counted: Counted, wanted: Revision, since: float, now: float) -> None:
        self.routed = self.routed.plus(counted)
        if wanted.digest != self._revision:
            mixed = self._revision and not (wanted.has_loaded and since >= wanted.conduct.since)
            self._recent_calls = self._recent_errors = 0
            if mixed:  # some may be the earlier revision's
                return
        kept = min(1, max(0, RECENT_CALLS - counted.calls) / self._recent_calls) if self._recent_calls else 0
        self._recent_calls = kept * self._recent_calls + counted.calls
        self._recent_errors = kept * self._recent_errors + counted.errors
        self._revision, self._error_at = wanted.digest, now if counted.errors else self._error_at

    def mostly_fail(self, revision: str, now: float) -> bool:
        is_current = revision == self._revision and now < self._error_at + RECENT_SECONDS
        return is_current and self._recent_errors >= max(LEAST_ERRORS, self._recent_calls / 2)

"""A revision: one set of inputs that pods are loaded from, and what its loads have shown."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.core.resolve import ResolvedFunction
from controller.problem import Owner, Problem
from controller.records.failure import PodFailure

MAX_TRIES = 3  # loads that may fail in a row, for no known fault of the function, before a pause
FIRST_PAUSE = 2.0
MAX_PAUSE_FOR_CALLERS, MAX_PAUSE = 30.0, 300.0  # nobody waits for a background load


class Verdict(enum.Enum):
    UNTRIED = "untried"
    LOADS = "loads"
    FAILED = "failed"  # by its own fault


class Evidence(NamedTuple):
    failure: PodFailure
    pod: str  # the UID of the one that has the log
    since: float


@dataclass(eq=False, slots=True)
class Revision:
    """Each pod points at its own, so the late result of a load can touch no other."""

    digest: str
    inputs: ResolvedFunction | None = None  # unknown for the older code of an adopted pod
    verdict: Verdict = Verdict.UNTRIED
    problem: Problem | None = None  # of the load that began the latest pause
    evidence: Evidence | None = None  # of its latest failure, unless a load has since cured that
    failures: int = 0  # in a row
    _pause: float = field(default=0, repr=False)
    _paused_at: float = field(default=0, repr=False)

    def loaded(self) -> None:
        """The length of the pause is remembered, in case the pod crashes next."""
        self.verdict, self.problem, self.failures = Verdict.LOADS, None, 0
        if self.evidence and self.evidence.failure.loading:
            self.evidence = None

    def load_failed(self, problem: Problem, now: float, *, loads_elsewhere: bool) -> None:
        self.failures += 1
        own_fault = problem.owner is Owner.FUNCTION
        if self.failures < MAX_TRIES and (loads_elsewhere or not own_fault):
            return
        if not self.paused(now, for_callers=True):  # loads that fail together count as one
            if now > self._paused_at + 2 * MAX_PAUSE and not self.problem:
                self._pause = 0  # loads have worked for long
            self._pause = min(2 * self._pause or FIRST_PAUSE, MAX_PAUSE)
        self.problem, self._paused_at = problem, now
        if own_fault or self.verdict is Verdict.FAILED:
            self.verdict = Verdict.FAILED if own_fault else Verdict.UNTRIED

    def pardon(self) -> None:
        """Its failures may have been due to something that has since changed."""
        self.problem, self.evidence, self.failures, self._pause = None, None, 0, 0
        if self.verdict is Verdict.FAILED:
            self.verdict = Verdict.UNTRIED

    def paused(self, now: float, *, for_callers: bool) -> bool:
        pause = min(self._pause, MAX_PAUSE_FOR_CALLERS) if for_callers else self._pause
        return self.problem is not None and now < self._paused_at + pause

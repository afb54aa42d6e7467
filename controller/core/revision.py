"""A revision: one set of inputs that pods are loaded from, and what it has shown of itself."""

import enum
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.causes import OF_LOADS, Cause
from controller.core.resolve import ResolvedFunction
from controller.problem import Owner, Problem
from controller.records.failure import PodFailure

MAX_TRIES = 3  # loads that may fail in a row, or pods that may crash, before a pause
FIRST_PAUSE = 2.0
MAX_PAUSE_FOR_CALLERS, MAX_PAUSE = 30.0, 300.0  # nobody waits for a background load


class Verdict(enum.StrEnum):
    UNTRIED = "untried"
    PROBATION = "probation"
    PROVEN = "proven"  # for good, whatever happens to its pods later
    FAILED = "failed"


class Evidence(NamedTuple):
    failure: PodFailure
    pod: str  # the UID of the one that has the log
    since: float


@dataclass(slots=True)
class Conduct:
    """How its calls have gone."""

    since: float = 0
    first_answer: float = math.inf  # when a call first ended in time
    doubted_until: float = 0  # its probation does not end sooner
    strikes: int = 0  # crashes and timeouts
    calls: float = 0  # as routers count them
    errors: float = 0

    def doubt(self, until: float) -> None:
        self.doubted_until = max(self.doubted_until, until)


@dataclass(eq=False, slots=True)
class Revision:
    """Each pod points at its own, so the late result of a load can touch no other."""

    digest: str
    inputs: ResolvedFunction | None = None  # unknown for the older code of an adopted pod
    content: str = ""  # what its tag or URL gave, if that can change
    verdict: Verdict = Verdict.UNTRIED
    conduct: Conduct = field(default_factory=Conduct)
    problem: Problem | None = None  # that failed it, or began the latest pause
    evidence: Evidence | None = None  # of its latest failure, unless a load has since cured that
    failures: int = 0  # loads, in a row
    mishaps: int = 0  # pods in a row that crashed or hung soon after their load
    _pause: float = field(default=0, repr=False)
    _paused_at: float = field(default=0, repr=False)

    @property
    def has_loaded(self) -> bool:
        return self.verdict in (Verdict.PROBATION, Verdict.PROVEN)

    @property
    def fault(self) -> Problem | None:
        """Its problem, if that is its own."""
        return self.problem if self.problem and self.problem.owner is Owner.FUNCTION else None

    @property
    def may_be_retried(self) -> bool:
        """No caller has met a load that failed, so it can be tried again at no risk."""
        return self.problem is None or self.problem.cause in OF_LOADS

    def failed_by(self, cause: Cause) -> bool:
        return self.verdict is Verdict.FAILED and self.problem is not None and self.problem.cause is cause

    def loaded(self, now: float) -> None:
        """The length of the pause is remembered, in case the pod crashes next."""
        if not self.has_loaded:
            self.verdict, self.conduct = Verdict.PROBATION, Conduct(now)
        self.problem, self.failures = None, 0
        if self.evidence and self.evidence.failure.loading:
            self.evidence = None

    def load_failed(self, problem: Problem, now: float, *, loads_elsewhere: bool) -> None:
        self.failures += 1
        own_fault = problem.owner is Owner.FUNCTION
        if self.failures >= MAX_TRIES or (own_fault and not loads_elsewhere):
            self.pause(problem, now)
            if own_fault:
                self.fail(problem)

    def fail(self, problem: Problem) -> None:
        if self.verdict is not Verdict.PROVEN:
            self.verdict, self.problem = Verdict.FAILED, problem

    def pause(self, problem: Problem, now: float) -> None:
        if not self.paused(now, for_callers=True):  # pods that fail together count as one
            if now > self._paused_at + 2 * MAX_PAUSE and not self.problem:
                self._pause = 0  # loads have worked for long
            self._pause = min(2 * self._pause or FIRST_PAUSE, MAX_PAUSE)
        self._paused_at = now
        if self.verdict is not Verdict.FAILED or (self.may_be_retried and problem.owner is Owner.FUNCTION):
            self.problem = problem  # else why it failed is what counts

    def paused(self, now: float, *, for_callers: bool) -> bool:
        pause = min(self._pause, MAX_PAUSE_FOR_CALLERS) if for_callers else self._pause
        return self.problem is not None and now < self._paused_at + pause

    def pardon(self) -> None:
        """Its failures may have been due to something that has since changed."""
        self.problem, self.evidence = None, None
        self.failures = self.mishaps = self._pause = 0
        if self.verdict is Verdict.FAILED:
            self.verdict = Verdict.UNTRIED

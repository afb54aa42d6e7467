"""When a pod behind a new Service can be handed out, and when to say that the mesh keeps us from it.

A sidecar answers 503 for a Service that it has not heard of, and a router does not try again. We can ask only
our own sidecar, so the others are given as long again as it took.
"""

from dataclasses import dataclass

from controller.causes import Cause
from controller.problem import Owner, Problem

MIN_WAIT, MAX_WAIT = 2.0, 10.0
PATIENCE = 20.0  # of failed probes, before the mesh is blamed


@dataclass(slots=True)
class Reach:
    problem: Problem | None = None
    _began: float | None = None
    _is_new: bool = False  # an earlier leader's Service is known to all already
    _usable_at: float | None = None

    def service_made(self, now: float) -> None:
        self._is_new = True
        self.failed("its Service is gone", now)

    def failed(self, why: str, now: float) -> None:
        self._began, self._usable_at = now if self._began is None else self._began, None
        if self.problem is None and now - self._began >= PATIENCE:
            message = f"the controller cannot reach ready pods in the mesh: {why}"
            self.problem = Problem(Cause.MESH, message, Owner.POOL, lasting=False)

    def answered(self, now: float) -> float:
        """How many more seconds to wait."""
        self.problem = None
        if not self._is_new or self._began is None:
            return 0
        if self._usable_at is None:
            self._usable_at = now + min(max(now - self._began, MIN_WAIT), MAX_WAIT)
        return max(0, self._usable_at - now)

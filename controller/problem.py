"""What keeps a function from getting a pod, and whose fault that is."""

import enum
from dataclasses import dataclass, replace
from typing import Self

from controller.causes import Cause
from shared.errors import Refusal


class Owner(enum.Enum):
    FUNCTION = "function"  # its spec, its code, or what it refers to
    POD = "pod"  # one pod's disk, network or fetcher
    NODE = "node"
    POOL = "pool"  # it gets no new pods
    PLATFORM = "platform"  # the controller, the API server, or the operator's limits


@dataclass(frozen=True, slots=True)
class Problem:
    cause: Cause
    message: str
    owner: Owner = Owner.FUNCTION
    lasting: bool = True  # waiting will not cure it, so a caller is told at once

    def __str__(self) -> str:
        return self.message

    def after(self, preface: str) -> Self:
        return replace(self, message=f"{preface}: {self.message}")

    @property
    def is_missing(self) -> bool:
        return self.cause.startswith("missing-")

    @property
    def status(self) -> int:
        """What a caller gets for it. No decision depends on this."""
        if self.owner is Owner.POOL and not self.lasting:
            return 504
        if self.cause in (Cause.LOAD_FAILED, Cause.CHECK_FAILED) and self.owner is not Owner.FUNCTION:
            return 502
        return 404 if self.is_missing else _STATUS.get(self.cause, 422)


_STATUS = {
    Cause.NOT_SERVED: 400,
    Cause.CROSS_NAMESPACE: 403,
    Cause.LOAD_TIMEOUT: 408,
    **dict.fromkeys((Cause.CONCURRENCY, Cause.POD_LIMIT, Cause.OVERLOAD), 429),
    **dict.fromkeys((Cause.BUILDING, Cause.IMAGE_PULL, Cause.MESH, Cause.NO_LEADER, Cause.API_SERVER), 503),
}


class Blocked(Refusal):
    """Ends a call, or a load, with a problem."""

    def __init__(self, problem: Problem) -> None:
        soon = problem.status == 429 or problem.cause is Cause.NO_LEADER
        retry_after = 2 if problem.cause is Cause.BUILDING else 1 if soon else None
        super().__init__(problem.status, problem.message, retry_after=retry_after)
        self.problem = problem

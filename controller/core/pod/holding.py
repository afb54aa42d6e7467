"""A leader's hold on a pod: its term on the pod, its epoch at the fetcher, and the way there."""

import enum
from dataclasses import dataclass, field

from controller.causes import Cause
from controller.core.pod.reach import Reach
from controller.problem import Owner, Problem

FAILURES_TO_REPORT, FAILURES_TO_GIVE_UP = 4, 10
FIRST_RETRY, MAX_RETRY = 0.25, 5.0


class FenceReply(enum.Enum):
    """What a pod's fetcher said when it was told to take orders from no earlier leader."""

    UNUSED = "unused"
    USED = "used"
    REFUSED = "refused"  # a later leader has told it already


@dataclass(slots=True)
class Holding:
    term: str = ""  # under which we hold it, or found it loaded
    cleared_term: str = ""  # an earlier leader's, which is known not to have used it
    host: str = ""  # the pod's IP, or its own Service
    reach: Reach = field(default_factory=Reach)
    fence: FenceReply | None = None
    failed_fences: int = 0  # times that its fetcher gave no such reply
    ask_at: float = 0
    seen_at: float = 0  # when we last knew it to be there
    missing: bool = False  # it could not be confirmed, and gets no call until the next sweep
    silent: bool = False  # it takes no connection, although other pods do
    _deafness: Problem | None = None

    @property
    def problem(self) -> Problem | None:
        return self.reach.problem or self._deafness

    def answered(self, reply: FenceReply) -> None:
        self.fence, self.failed_fences, self._deafness = reply, 0, None

    def unanswered(self, why: str, now: float) -> None:
        self.ask_at = now + min(FIRST_RETRY * 2 ** min(self.failed_fences, FAILURES_TO_GIVE_UP), MAX_RETRY)
        self.failed_fences += 1
        if self.failed_fences >= FAILURES_TO_REPORT:
            message = f"a ready pod's fetcher takes no orders from the controller: {why}"
            self._deafness = Problem(Cause.CONTAINER, message, Owner.POOL, lasting=False)

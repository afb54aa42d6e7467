"""How long a function's next load must wait after loads have failed."""

from dataclasses import dataclass

from controller.core.errors import Blocked

MAX_TRIES = 3  # loads that may fail in a row, for no known fault of the function, before a pause
FIRST_PAUSE = 2.0
MAX_PAUSE_FOR_CALLERS, MAX_PAUSE = 30.0, 300.0  # nobody waits for a background load


@dataclass(slots=True)
class Backoff:
    """A change of what is loaded replaces it with a new one."""

    error: Blocked | None = None  # of the load that began the latest pause
    failures: int = 0
    pause: float = 0
    paused_at: float = 0

    def failed(self, error: Blocked, now: float, *, functions_fault: bool) -> None:
        self.failures += 1
        if functions_fault or self.failures >= MAX_TRIES:
            if not self.paused(now, for_callers=True):  # loads that fail together count as one
                if now > self.paused_at + 2 * MAX_PAUSE and not self.error:
                    self.pause = 0  # loads have worked for long
                self.pause = min(2 * self.pause or FIRST_PAUSE, MAX_PAUSE)
            self.error, self.paused_at = error, now

    def succeeded(self) -> None:
        """The length of the pause is remembered, in case the pod crashes next."""
        self.error, self.failures = None, 0

    def paused(self, now: float, *, for_callers: bool) -> bool:
        pause = min(self.pause, MAX_PAUSE_FOR_CALLERS) if for_callers else self.pause
        return self.error is not None and now < self.paused_at + pause

    @property
    def blames_function(self) -> bool:
        return self.error is not None and self.error.status < 500

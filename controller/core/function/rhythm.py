"""When a function that has fallen idle is called again, going by its earlier pauses."""

from bisect import bisect
from dataclasses import dataclass

REMEMBERED = 30  # pauses
SLACK = 15.0  # seconds by which a regular caller may be early or late


@dataclass(slots=True)
class Rhythm:
    worth: float = 0  # of a pod that waits for its next call: seconds of waiting saved, per second
    due: bool = False  # its next call is likely enough to be worth a load
    chosen: bool = False  # to have such a pod. Without a budget, it only would be
    load_failed: bool = False  # a load ahead has, since its last call
    saved: int = 0  # cold starts, by being chosen
    pauses: int = 0  # that have outlasted its idle timeout
    _latest: tuple[float, ...] = ()  # of those
    _by_length: tuple[float, ...] = ()

    @property
    def long_pause(self) -> float:
        """Three in four are no longer."""
        return self._by_length[len(self._by_length) * 3 // 4] if self._by_length else 0

    def called(self, pause: float, idle_timeout: float) -> None:
        if pause > idle_timeout:
            self._latest = (*self._latest, pause)[-REMEMBERED:]
            self._by_length = tuple(sorted(self._latest))
            self.pauses, self.saved = self.pauses + 1, self.saved + self.chosen
        self.worth, self.chosen, self.load_failed = 0, False, False

    def chance(self, idle: float, horizon: float) -> float:
        """Of a call within `horizon`: the share of the pauses that got this far which ended there.

        One more is imagined, by which a pause is as likely as not to last as long again.
        """
        shorter = bisect(self._by_length, idle - SLACK)
        ended = bisect(self._by_length, idle + horizon + SLACK) - shorter
        return (ended + horizon / (idle + horizon)) / (len(self._by_length) - shorter + 1)

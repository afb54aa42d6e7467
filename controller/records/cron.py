"""Cron schedules as Fission reads them. cronsim finds wall-clock times; the dialect and zones are here.

A time that daylight saving skips does not fire, and one that it repeats fires twice.
"""

import bisect
import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from shared.settings import duration
from shared.wire import Malformed

MAX_LENGTH = 400
DESCRIPTORS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ZONE = re.compile(r"(?!.*__)[\w+/-]{1,64}", re.ASCII)  # zoneinfo would import a folder named __init__
_FIVE_YEARS = 5 * 366 * 86400
_LONGEST_SHIFT = 3 * 3600  # of a zone's clocks


@dataclass(frozen=True, slots=True)
class Cron:
    fields: str  # in cronsim's dialect; empty for `@every`
    zone: ZoneInfo
    every: float = 0  # seconds. Such a schedule has no fixed times: it is always that far from firing.

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > MAX_LENGTH:
            raise Malformed(f"the schedule is longer than {MAX_LENGTH} characters")
        words, name = text.split(), "UTC"
        if words and words[0].startswith(("CRON_TZ=", "TZ=")):
            name = words.pop(0).partition("=")[2]
        try:
            zone = ZoneInfo(name if _ZONE.fullmatch(name) else "?")
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise Malformed(f"{name[:64]!r} is not a known time zone") from None
        try:
            if len(words) == 2 and words[0] == "@every":
                return cls("", zone, duration(words[1]))
            fields = _translate(DESCRIPTORS.get(" ".join(words), " ".join(words)).lower().split())
            CronSim(fields, datetime.min)
        except (CronSimError, ValueError) as error:
            raise Malformed(f"{text!r} is not a cron schedule: {str(error).lower()}") from None
        return cls(fields, zone)

    def next_after(self, at: float) -> float:
        """In Unix time. Infinite if it never fires again."""
        if self.every:
            return at + self.every
        offset, give_up = self._offset(at), at + _FIVE_YEARS
        while at < give_up:
            # The next match if the clocks do not change before it. If they do, we search on from there.
            wall = next(CronSim(self.fields, datetime.fromtimestamp(at + offset, UTC)), None)
            if wall is None:
                break
            fires = wall.timestamp() - offset
            if (change := self._change_of_clocks(at + 1, fires, offset)) is None:
                return fires
            at, offset = change - 1, self._offset(change)
        return math.inf

    def _change_of_clocks(self, start: float, end: float, offset: float) -> int | None:
        """A change near either end can repeat a time, even if another undoes it in between."""
        probes = start + _LONGEST_SHIFT, end - _LONGEST_SHIFT, end
        for probe in sorted(min(max(at, start), end) for at in probes):
            if self._offset(probe) != offset:
                seconds = range(math.floor(start), math.ceil(probe) + 1)
                return seconds[bisect.bisect_left(seconds, True, key=lambda at: self._offset(at) != offset)]
        return None

    def _offset(self, at: float) -> float:
        return (datetime.fromtimestamp(at, self.zone).utcoffset() or timedelta()).total_seconds()


def _translate(fields: list[str]) -> str:
    if len(fields) not in (5, 6):
        raise ValueError("it needs five fields, or six with the seconds first")
    *times, day, month, weekday = (field.replace("?", "*") for field in fields)
    if "l" in day or re.search(r"[l#]|(?<!/)7", weekday):
        raise ValueError("weekdays go from 0 to 6, and there is no L, W or #")
    # cronsim's weekdays end at 7, which a step from a single day would reach.
    weekday = re.sub(r"(^|,)(\w+)/", r"\1\2-6/", weekday)
    return " ".join([*times, _day_field(day, "1-31"), month, _day_field(weekday, "0-6")])


def _day_field(field: str, every_day: str) -> str:
    """Day and weekday must both match only if one is a bare star. cronsim would take `*/2` for one too."""
    return "*" if {"*", "*/1"} & set(field.split(",")) else field.replace("*", every_day)

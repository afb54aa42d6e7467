"""What keeps a function warm by the clock: its `provisionedConcurrency`, and its TimeTriggers."""

import contextlib
import re
from dataclasses import dataclass, field
from typing import Self

from controller.records.cron import MAX_LENGTH, Cron
from controller.records.meta import Key
from shared.settings import duration
from shared.wire import Fields, Json, Malformed

MAX_WINDOWS = 32
MAX_DURATION = 366 * 86400
# It ends with the year, and has a `?` where our six fields have the hour or the month.
_AWS_CRON = re.compile(r"^\s*(?:\S*TZ=\S+\s+)?[^\s=]+\s+\S+\s+(?:\?\s+\S+\s+\S+|\S+\s+\S+\s+\?)\s+\S+\s*$")


@dataclass(frozen=True, slots=True)
class Window:
    start: Cron
    seconds: float
    target: int

    @classmethod
    def parse(cls, fields: Fields) -> Self:
        _only(fields, "name", "start", "duration", "target")
        if len(text := fields.get("duration", "")) > 40:
            raise Malformed("its duration is longer than 40 characters")
        try:
            seconds = duration(text)
        except ValueError as error:
            raise Malformed(f"its duration {text!r} {error}") from None
        if text[-1].isdigit() or seconds > MAX_DURATION:
            raise Malformed(f"its duration {text!r} needs a unit, and may be a year at most")
        if "target" not in (name.lower() for name, value in fields.raw.items() if value is not None):
            raise Malformed("it has no target")
        if _AWS_CRON.search(start := fields.get("start", "")[: MAX_LENGTH + 1]):
            raise Malformed(f"{start!r} looks like AWS's form, but six fields here begin with the seconds")
        return cls(Cron.parse(start), seconds, _target(fields))


@dataclass(frozen=True, slots=True)
class Provisioning:
    target: int  # while no window is open
    windows: tuple[Window, ...] = ()

    @property
    def peak(self) -> int:
        return max([self.target, *(window.target for window in self.windows)])

    @classmethod
    def parse(cls, fields: Fields, problems: list[str]) -> Self:
        """A window that makes no sense is left out, and added to `problems`."""
        _only(fields, "target", "windows")
        listed, windows = fields.children("windows"), []
        if len(listed) > MAX_WINDOWS:
            raise Malformed(f"it has more than {MAX_WINDOWS} windows")
        for item in listed:
            try:
                windows.append(Window.parse(item))
            except Malformed as error:
                name = str(item.raw.get("name") or item.path)[:63]
                problems.append(f"the provisioned window {name!r} is ignored: {error}")
        return cls(_target(fields), tuple(windows))


def _target(fields: Fields) -> int:
    if (target := fields.get("target", 0)) < 0:
        raise Malformed("its target must not be negative")
    return target


def _only(fields: Fields, *names: str) -> None:
    if unknown := [name for name in fields.raw if name.lower() not in names]:
        raise Malformed(f"it has no field {unknown[0][:40]!r}, only {', '.join(names)}")


@dataclass(frozen=True, slots=True)
class ProvisionedStatus:
    """A Function's condition `Provisioned`, and the numbers that go with it."""

    status: str
    reason: str
    generation: int
    ready: int = 0
    target: int = 0
    spec_target: int = 0
    message: str = field(default="", compare=False)

    @classmethod
    def parse(cls, status: Fields, condition: Fields | None) -> Self | None:
        if condition is None:
            return None
        ready, target, spec = (
            status.get(f"provisioned{name}", 0) for name in ("Ready", "Target", "SpecTarget")
        )
        verdict, reason = condition.get("status", ""), condition.get("reason", "")
        return cls(verdict, reason, condition.get("observedGeneration", 0), ready, target, spec)


@dataclass(frozen=True, slots=True)
class TimeTrigger:
    function: Key
    cron: Cron | None  # None unless it fires at known times, and calls the Function itself

    @classmethod
    def parse(cls, raw: Json) -> Self:
        spec = Fields(raw).child("spec")
        reference, cron = spec.child("functionref"), None
        with contextlib.suppress(Malformed):  # Fission's timer reports that
            cron = Cron.parse(spec.get("cron", ""))
        versioned = reference.get("alias", "") or reference.get("version", "")
        function = Key(raw["metadata"]["namespace"], reference.get("name", ""))
        return cls(function, None if versioned or cron is None or cron.every else cron)

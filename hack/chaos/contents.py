"""Judges which code and which Secret each call got."""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hack.chaos.history import Answer, BadDeploy, Change, Losses, Span
from hack.local.simulated import Flaw
from hack.namespace import name_of
from shared import labels

SECRET = "login"  # of every function
BROKEN = "main.broken"  # an entry point that never loads
SEEN_BY_A_CHECK = (Flaw.RAISES, Flaw.HANGS, Flaw.EXITS)

# In seconds. Each has room for a failover or two, on a busy machine.
BAD_FOR = 25
OLD_FOR = 60
REPORTED_WITHIN = 15  # of a rollback, after its cause was mended


def unchecked_code(answers: Iterable[Answer]) -> Iterator[str]:
    for answer in answers:
        has_check = labels.CHECK in answer.function["metadata"].get("annotations", {})
        if has_check and Flaw.of(answer.entrypoint) in SEEN_BY_A_CHECK:
            yield f"failed its check: {_told(answer, answer.entrypoint)}"


def lasting_bad_code(
    deploys: Iterable[BadDeploy], answers: Sequence[Answer], losses: Losses, upheavals: Losses
) -> Iterator[str]:
    """Calls must be back with sound code in time, unless a fault has taken the way back."""
    for deploy in deploys:
        due = deploy.loaded + BAD_FOR
        if deploy.ended > due and not has_lost_its_way_back(deploy, losses, upheavals):
            late = [
                a for a in answers if name_of(a.function) == deploy.function and due <= a.time <= deploy.ended
            ]
            if any(a.entrypoint == deploy.entrypoint for a in late) or not any(a.body for a in late):
                yield f"not rolled back: {deploy.function}, {BAD_FOR} s after {deploy.entrypoint} had loaded"


def has_lost_its_way_back(deploy: BadDeploy, losses: Losses, upheavals: Losses) -> bool:
    """A new leader knows the last good code only by its pod."""
    during = deploy.began, deploy.loaded + BAD_FOR
    return losses.cover(deploy.good_address, *during) or upheavals.cover(deploy.function, *during)


def old_contents(
    answers: Iterable[Answer],
    history: Sequence[Answer],
    deploys: Mapping[str, Sequence[Change]],
    rotations: Sequence[Change],
    outages: Sequence[Span],
) -> Iterator[str]:
    """The time does not run while no pod can be made, or while the function's latest code is bad.

    Bad code brings the last proven code back, in a pod that may be very old: each failover restarts a
    probation. So for that code the time starts again, if callers had got something newer by then.
    """

    @functools.cache
    def first_seen(name: str, what: str, values: frozenset[str]) -> float:
        seen = (a.time for a in history if name_of(a.function) == name and _content(a, what) in values)
        return min(seen, default=math.inf)

    for answer in answers:
        if not answer.body or answer.body["function"] != (name := name_of(answer.function)):
            continue
        bad = bad_times(deploys[name])
        for what, changes in (("Secret", rotations), ("code", deploys[name])):
            value = _content(answer, what)
            since = next(span.end for change, span in _in_force(changes) if change.value == value)
            if _seconds_outside([*outages, *bad], since, answer.time) <= OLD_FOR:
                continue
            replaced = first_seen(name, what, frozenset(item.value for item in changes if item.time >= since))
            deployed = next(item.time for item in deploys[name] if item.value == _content(answer, "code"))
            rollbacks = (span.start for span in bad if max(replaced, deployed) < span.start < answer.time)
            if _seconds_outside([*outages, *bad], max([since, *rollbacks]), answer.time) > OLD_FOR:
                yield f"long outdated {what}: {_told(answer, value)}"


def _content(answer: Answer, what: str) -> str:
    if not answer.body:
        return ""
    return str(answer.body["entrypoint"] if what == "code" else answer.body["secrets"][SECRET]["password"])


def wrong_rollbacks(
    rollbacks: Iterable[Change], deploys: Mapping[str, Sequence[Change]], crashes: Losses
) -> Iterator[str]:
    """Each rollback's value is its function. Nobody can tell a killed runtime from one that crashed."""
    for at, name in rollbacks:
        before = at - REPORTED_WITHIN, at
        if not (
            any(span.overlaps(*before) for span in bad_times(deploys[name])) or crashes.cover(name, *before)
        ):
            yield f"sound code rolled back: {name} at {at:.3f}"


def bad_times(deploys: Sequence[Change]) -> list[Span]:
    return [span for deploy, span in _in_force(deploys) if deploy.value == BROKEN or Flaw.of(deploy.value)]


def _in_force(changes: Sequence[Change]) -> Iterator[tuple[Change, Span]]:
    ends = [*(change.time for change in changes[1:]), math.inf]
    return ((change, Span(change.time, end)) for change, end in zip(changes, ends, strict=True))


def _seconds_outside(spans: Iterable[Span], start: float, end: float) -> float:
    seconds = 0.0
    for span in sorted(spans, key=lambda span: span.start):
        seconds += max(0, min(span.start, end) - start)
        start = max(start, span.end)
    return seconds + max(0, end - start)


def _told(answer: Answer, what: str) -> str:
    return f"{name_of(answer.function)} got {what} from {answer.address} at {answer.time:.3f}"

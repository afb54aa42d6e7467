"""Repeats a call to the API server or to storage while it fails for a reason that may pass."""

import email.utils
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from fetcher.client import Passing, Reply
from fetcher.scope import Scope
from shared.errors import Refusal

T = TypeVar("T")

QUICK = (0.05, 0.2, 0.5)  # pauses, while a caller waits


def check(reply: Reply) -> None:
    if reply.status >= 500 or reply.status in (408, 429):
        raise Passing(
            f"status {reply.status}", asked_pause(reply.headers.get("Retry-After", ""), time.time())
        )


def asked_pause(header: str, now: float) -> float:
    """The seconds that a Retry-After asks for, as a number or as a date. 0 if it makes no sense."""
    if header.strip().isdecimal():
        return float(header)
    try:
        date = email.utils.parsedate_tz(header)
        return max(0, email.utils.mktime_tz(date) - now) if date else 0
    except (ValueError, OverflowError):
        return 0


def patiently(scope: Scope, what: str, call: Callable[[], T], pauses: Sequence[float] = QUICK) -> T:
    """The call's result, or a 502 that says "cannot `what`" and why.

    A peer that names its own pause is asked again for as long as the scope has the time.
    """
    remaining = list(pauses)
    while True:
        try:
            return call()
        except Passing as fault:
            pause = fault.retry_after
            if pause > scope.remaining:
                raise Refusal(502, f"cannot {what}: {fault}, and it asks for {pause:.0f} s more") from None
            if not pause and not remaining:
                raise Refusal(502, f"cannot {what}: {fault}") from None
        scope.sleep(pause or remaining.pop(0))

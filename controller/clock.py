"""The time that decisions are given."""

import time

_OFFSET = time.time() - time.monotonic()


def now() -> float:
    """Unix time, so that it can be stored for another leader, except that it never jumps."""
    return time.monotonic() + _OFFSET

"""The objects that direct reads have lately failed to find."""

from collections import OrderedDict

MAX_MISSES = 1024  # the oldest makes room
WATCHED_SECONDS = 10.0  # a watch that seems sound may have stalled
UNWATCHED_SECONDS = 1.0


class Misses:
    """An empty `uid` stands for whichever object has the name."""

    def __init__(self) -> None:
        # By hash, since callers choose the names, and so their length.
        self._misses: OrderedDict[int, tuple[int, float]] = OrderedDict()

    def add(self, key: tuple[str, str], uid: str, now: float) -> None:
        self.discard(key)
        self._misses[hash(key)] = hash(uid), now
        if len(self._misses) > MAX_MISSES:
            self._misses.popitem(last=False)

    def discard(self, key: tuple[str, str]) -> None:
        self._misses.pop(hash(key), None)

    def holds(self, key: tuple[str, str], uid: str, now: float, *, watched: bool) -> bool:
        if (miss := self._misses.get(hash(key))) is None:
            return False
        missed_uid, at = miss
        return missed_uid == hash(uid) and now < at + (WATCHED_SECONDS if watched else UNWATCHED_SECONDS)

"""The objects that direct reads have lately failed to find."""

from collections import OrderedDict
from dataclasses import dataclass

MAX_MISSES = 1024  # the oldest makes room
TRIES = 8  # reads before a miss is believed, so that to call, mend and call again needs no watch
WATCHED_SECONDS = 10.0  # a watch that seems sound may have stalled
UNWATCHED_SECONDS = 1.0


@dataclass(slots=True)
class _Miss:
    uid: int
    since: float
    reads: int = 0


class Misses:
    """An empty `uid` stands for whichever object has the name."""

    def __init__(self) -> None:
        # Names and UIDs are kept as hashes, since callers choose their length.
        self._misses: OrderedDict[int, _Miss] = OrderedDict()

    def add(self, key: tuple[str, str], uid: str, now: float, *, watched: bool) -> None:
        if (miss := self._current(key, uid, now, watched)) is None:
            self.discard(key)
            miss = self._misses[hash(key)] = _Miss(hash(uid), now)
        miss.reads += 1
        if len(self._misses) > MAX_MISSES:
            self._misses.popitem(last=False)

    def discard(self, key: tuple[str, str]) -> None:
        self._misses.pop(hash(key), None)

    def holds(self, key: tuple[str, str], uid: str, now: float, *, watched: bool) -> bool:
        miss = self._current(key, uid, now, watched)
        return miss is not None and miss.reads >= TRIES

    def _current(self, key: tuple[str, str], uid: str, now: float, watched: bool) -> _Miss | None:
        miss, seconds = self._misses.get(hash(key)), WATCHED_SECONDS if watched else UNWATCHED_SECONDS
        return miss if miss and miss.uid == hash(uid) and now < miss.since + seconds else None

"""The objects that direct reads have lately failed to find."""

from dataclasses import dataclass

from cachetools import FIFOCache

MAX_MISSES = 1024  # the oldest makes room
TRIES = 8  # reads before a miss is believed, so that to call, mend and call again needs no watch
# Between further reads, unless the watch reports the object first. One that seems sound may have stalled.
WATCHED_SECONDS = 10.0
UNWATCHED_SECONDS = 1.0


@dataclass(slots=True)
class _Miss:
    uid: int
    reads: int = 0
    read_at: float = 0


class Misses:
    """An empty `uid` stands for whichever object has the name."""

    def __init__(self) -> None:
        # Names and UIDs are kept as hashes, since callers choose their length.
        self._misses = FIFOCache[int, _Miss](MAX_MISSES)

    def add(self, key: tuple[str, str], uid: str, now: float) -> None:
        miss = self._find(key, uid) or _Miss(hash(uid))
        miss.reads, miss.read_at = miss.reads + 1, now
        self._misses[hash(key)] = miss

    def discard(self, key: tuple[str, str]) -> None:
        self._misses.pop(hash(key), None)

    def holds(self, key: tuple[str, str], uid: str, now: float, *, watched: bool) -> bool:
        miss, seconds = self._find(key, uid), WATCHED_SECONDS if watched else UNWATCHED_SECONDS
        return miss is not None and miss.reads >= TRIES and now < miss.read_at + seconds

    def _find(self, key: tuple[str, str], uid: str) -> _Miss | None:
        miss = self._misses.get(hash(key))
        return miss if miss and miss.uid == hash(uid) else None

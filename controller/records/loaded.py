"""The annotations that list the functions in a pod, so that the next leader can adopt it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Self

import orjson

from controller.records.meta import Key, stored_number

IN_FULL = 50  # entries. The others of a shared pod take 56 bytes each, where these take up to 550.
UNNAMED = Key("", "")
_OPTIONAL = ("unproven", "content")


@dataclass(frozen=True, slots=True)
class Loaded:
    function: Key = field(compare=False)  # UNNAMED for a short entry, whose Function is found by its UID
    uid: str
    generation: int
    revision: str
    address: str
    restarts: int
    shared: bool
    unproven: bool = False
    content: str = ""  # the digest of what a tag or URL gave, if that can change

    @staticmethod
    def encode(entries: Iterable["Loaded"]) -> str:
        """`unproven` and `content` only where they say something, as most entries have neither."""
        records = (asdict(entry) | {"function": str(entry.function)} for entry in entries)
        brief = [{k: v for k, v in record.items() if v or k not in _OPTIONAL} for record in records]
        return orjson.dumps(brief).decode()

    @classmethod
    def decode(cls, text: str, more: str = "") -> tuple[Self, ...]:
        """An unreadable annotation lists nothing, so its pod counts as uncertain and is deleted."""
        try:
            full = [
                cls(
                    Key.parse(entry["function"]),
                    str(entry["uid"]),
                    int(stored_number(entry["generation"])),
                    str(entry["revision"]),
                    str(entry["address"]),
                    int(stored_number(entry["restarts"])),
                    bool(entry["shared"]),
                    bool(entry.get("unproven")),
                    str(entry.get("content", "")),
                )
                for entry in orjson.loads(text or "[]")
            ]
            short = [entry.split(":") for entry in more.split()]
            return (
                *full,
                *(
                    cls(
                        UNNAMED,
                        uid,
                        int(stored_number(int(generation))),
                        revision,
                        full[0].address,
                        full[0].restarts,
                        full[0].shared,
                    )
                    for uid, generation, revision in short
                ),
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            return ()


def annotations(entries: Sequence[Loaded], room: int) -> tuple[str, str]:
    """`warmpool/loaded` and `loaded-more`, within `room` bytes. What does not fit, a new leader reloads."""
    count = min(len(entries), IN_FULL)
    while len(full := Loaded.encode(entries[:count]) if count else "") > room and count > 1:
        count //= 2
    more = " ".join(f"{entry.uid}:{entry.generation}:{entry.revision}" for entry in entries[count:])
    if len(full) + len(more) > room:
        more = more[: max(0, room - len(full))].rpartition(" ")[0]
    return full, more

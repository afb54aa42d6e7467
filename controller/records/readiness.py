"""What a Function's status says of its code. Fission's CRD has had conditions since v1.24."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from shared.wire import Fields

RECONCILING, STALLED = "Reconciling", "Stalled"
_REVISION = re.compile(r"Revision (\w+) ")


@dataclass(frozen=True, slots=True)
class Readiness:
    status: str  # "True", "False" or "Unknown"
    reason: str
    generation: int
    revision: str  # a condition has no field for it, so the message starts with it
    message: str = field(default="", compare=False)
    since: str = field(default="", compare=False)  # its lastTransitionTime

    @classmethod
    def parse(cls, condition: Fields | None) -> Self | None:
        """Not one that Fission's builder wrote, which is about the Package and says nothing of loading."""
        if condition is None or (reason := condition.get("reason", "")).startswith("Package"):
            return None
        named = _REVISION.match(message := condition.get("message", ""))
        generation, since = condition.get("observedGeneration", 0), condition.get("lastTransitionTime", "")
        return cls(condition.get("status", ""), reason, generation, named[1] if named else "", message, since)


class Progress(NamedTuple):
    """What Helm and Flux read before Ready, by the convention that is called kstatus."""

    generation: int = 0  # `status.observedGeneration`
    condition: str = ""  # the one of Reconciling and Stalled that is True. With neither, a deploy is done.

    @classmethod
    def parse(cls, status: Fields, conditions: Mapping[str, Fields]) -> Self:
        present = (kind for kind in (RECONCILING, STALLED) if kind in conditions)
        condition = next((kind for kind in present if conditions[kind].get("status", "") == "True"), "")
        return cls(status.get("observedGeneration", 0), condition)

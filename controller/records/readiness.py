"""What a Function's status says of its code. Fission's CRD has had conditions since v1.24."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from shared.wire import Fields

RECONCILING, STALLED = "Reconciling", "Stalled"


@dataclass(frozen=True, slots=True)
class Readiness:
    status: str  # "True", "False" or "Unknown"
    reason: str
    generation: int
    revision: str  # a condition has no field for it, so the message starts with it
    message: str = field(default="", compare=False)
    since: str = field(default="", compare=False)  # its lastTransitionTime

    @classmethod
    def find(cls, status: Fields, kind: str) -> Self | None:
        """Not one that Fission's builder wrote, which is about the Package and says nothing of loading."""
        for condition in status.children("conditions"):
            reason, message = condition.get("reason", ""), condition.get("message", "")
            if condition.get("type", "") == kind and not reason.startswith("Package"):
                named = re.match(r"Revision (\w+) ", message)
                generation = condition.get("observedGeneration", 0)
                return cls(
                    condition.get("status", ""),
                    reason,
                    generation,
                    named[1] if named else "",
                    message,
                    condition.get("lastTransitionTime", ""),
                )
        return None


class Progress(NamedTuple):
    """What Helm and Flux read before Ready, by the convention that is called kstatus."""

    generation: int = 0  # `status.observedGeneration`
    condition: str = ""  # the one of Reconciling and Stalled that is True. With neither, a deploy is done.

    @classmethod
    def find(cls, status: Fields) -> Self:
        true = (c.get("type", "") for c in status.children("conditions") if c.get("status", "") == "True")
        condition = next((kind for kind in true if kind in (RECONCILING, STALLED)), "")
        return cls(status.get("observedGeneration", 0), condition)

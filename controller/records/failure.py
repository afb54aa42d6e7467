"""How a pod failed its function. It is stored on the pod, and holds no line of a log."""

import contextlib
from dataclasses import asdict, dataclass
from typing import Self

import orjson

from controller.causes import Cause
from controller.records.meta import Key, stored_number, unix_time
from controller.records.resources import Resources
from shared.wire import Json

MAX_MESSAGE = 1000


@dataclass(frozen=True, slots=True)
class Exit:
    """The last end of a container."""

    at: float  # Unix time
    code: int
    reason: str

    @classmethod
    def find(cls, container_status: Json) -> Self | None:
        for state in ("state", "lastState"):
            if ended := container_status.get(state, {}).get("terminated"):
                return cls(
                    unix_time(ended.get("finishedAt")), ended.get("exitCode", 0), ended.get("reason", "")
                )
        return None

    @property
    def by_node(self) -> bool:
        """As after a reboot, when the kubelet finds the container gone."""
        return self.reason in ("Unknown", "ContainerStatusUnknown")

    @property
    def cause(self) -> Cause:
        return Cause.OUT_OF_MEMORY if self.reason == "OOMKilled" else Cause.CRASHED

    def describe(self, resources: Resources) -> str:
        if self.cause is Cause.CRASHED:
            return f"its runtime exited with code {self.code}" + f" ({self.reason})" * bool(self.reason)
        limit = resources.encode().get("limits", {}).get("memory")
        where = f"at its limit of {limit}" if limit else "by its node, since it has no limit"
        return f"its runtime was killed for memory {where} (OOMKilled, exit code {self.code})"


@dataclass(frozen=True, slots=True)
class PodFailure:
    function: Key
    uid: str
    revision: str
    at: float  # Unix time
    status: int  # that a caller got for it
    cause: Cause
    message: str
    loading: bool  # it happened during the load
    exit_code: int | None = None  # None unless the runtime ended

    def is_like(self, other: Self) -> bool:
        return (self.uid, self.revision) == (other.uid, other.revision)

    def encode(self) -> str:
        return orjson.dumps(asdict(self) | {"function": str(self.function)}).decode()

    @classmethod
    def decode(cls, text: str) -> Self | None:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            if text and (raw := orjson.loads(text)):
                names = Key.parse(raw["function"]), str(raw["uid"]), str(raw["revision"])
                what = (
                    int(stored_number(raw["status"])),
                    Cause(raw["cause"]),
                    str(raw["message"])[:MAX_MESSAGE],
                )
                code = None if raw["exit_code"] is None else int(stored_number(raw["exit_code"]))
                return cls(*names, stored_number(raw["at"]), *what, bool(raw["loading"]), code)
        return None

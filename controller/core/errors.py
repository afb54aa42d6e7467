"""Why a call cannot have a pod."""

from controller.causes import Cause
from controller.records import Key
from shared.errors import Refusal


class Blocked(Refusal):
    """A refusal with a `cause` that `warmpool explain` has advice for."""

    def __init__(self, status: int, cause: Cause, message: str, *, retry_after: int | None = None) -> None:
        super().__init__(status, message, retry_after=retry_after)
        self.cause = cause


class Missing(Blocked):
    def __init__(self, kind: str, key: Key) -> None:
        super().__init__(404, Cause(f"missing-{kind.lower()}"), f"{kind} {key} does not exist")
        self.kind = kind
        self.key = key


class NotOurs(Blocked):
    """Fission's own executor may be able to serve it."""

    def __init__(self, key: Key, why: str) -> None:
        super().__init__(400, Cause.NOT_SERVED, f"warmpool does not serve Function {key}: {why}")

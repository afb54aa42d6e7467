"""What is in a pod: nothing, one function, many, or nobody knows."""

from dataclasses import dataclass, field

from controller.core.pod.leases import lease_time
from controller.core.pod.specialization import Specialization, State
from controller.records import Loaded


@dataclass(eq=False, slots=True)
class Occupancy:
    restarts: int = 0  # of the runtime, when it was first loaded
    specializations: dict[Specialization, None] = field(default_factory=dict)

    def records(self) -> list[Loaded]:
        """Unproven ones come first, since only the first of a long list are stored in full."""
        records = (item.record for item in self.specializations if item.state is State.SERVING)
        return sorted(records, key=lambda record: not record.unproven)


@dataclass(eq=False, slots=True)
class Empty(Occupancy):
    """No load can have reached it. It may have unpacked an archive ahead of one."""

    staged: str = ""  # that Package's digest
    staged_at: float = 0
    staging: bool = False  # it is still at it
    stage_after: float = 0


class Unknown(Occupancy):
    """Another leader may have loaded it."""

    __slots__ = ()


class Single(Occupancy):
    """It has been given its one function, and goes when that retires."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Shared(Occupancy):
    """It takes any number of functions, and outlives them.

    A load takes effect even if nobody waits for it any more, and two loads can pass each other. So none is
    ever given up: a function's next load follows when the last has ended.
    """

    older_code: dict[Loaded, float] = field(default_factory=dict)  # and until when calls may run in it
    failed_load: Specialization | None = None  # the latest, which may have ended the runtime
    failed_at: float = 0
    removals: int = 0  # a rise tells the pruner that there is code to remove

    def remove(self, item: Specialization) -> None:
        del self.specializations[item]
        self.removals += 1

    def overwrite(self, old: Specialization, now: float) -> None:
        self.older_code[old.record] = max(now + lease_time(old.function), old.leases.last_deadline)

    def code_in_use(self, now: float) -> list[Loaded]:
        self.older_code = {record: until for record, until in self.older_code.items() if now < until}
        return [*(item.record for item in self.specializations), *self.older_code]

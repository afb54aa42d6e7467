"""What may be running in a pod besides the calls that hold a lease."""

from dataclasses import dataclass


@dataclass(slots=True)
class Work:
    socket_opened: int = 0  # the latest time of each kind, in Unix nanoseconds
    socket_closed: int = 0
    cpu_saturated: bool = False
    abandoned: bool = False  # its runtime is still at a call whose caller has left
    awaited: bool = False  # or at one whose caller still waits
    hung_by: str = ""  # the UID of the function whose call first ran into its timeout
    crowded: bool = False  # its function has no pod on another node, and could have
    eviction_asked_at: float = 0  # most recently
    longest_timeout: int = 0  # that any call to it has had
    keep_until: float = 0  # calls that we cannot count may run until then
    drain_deadline: float = 0  # for websockets and streams

    @property
    def websocket(self) -> bool:
        return self.socket_opened > self.socket_closed

    @property
    def sockets_ended(self) -> bool:
        return self.socket_closed > self.socket_opened

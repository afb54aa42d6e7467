"""What runs a pod's containers. The node picks a kind of sandbox by the runtime's image."""

from abc import ABC, abstractmethod

from shared import labels
from shared.wire import Json


class CannotStart(Exception):
    """A container's waiting state, as the kubelet would give it. The node tries again."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def runtime_container(pod: Json) -> Json:
    containers: list[Json] = pod["spec"]["containers"]
    name = pod["metadata"].get("annotations", {}).get(labels.CONTAINER)
    return next((container for container in containers if container["name"] == name), containers[0])


class Sandbox(ABC):
    """Holds the runtime and the fetcher. The node only pretends to run any other container."""

    instant = False  # starts so fast that the states on the way are not worth a write

    @abstractmethod
    async def start(self, container: Json) -> bool:
        """Returns once the container serves, or False if it exited first."""

    @abstractmethod
    async def wait(self, container: Json) -> int:
        """Its exit code."""

    @abstractmethod
    async def stop(self, container: Json, grace: float) -> None:
        """SIGTERM, and SIGKILL after `grace`."""

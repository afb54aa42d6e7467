"""Code on its way into the pod, and the disk space that it takes."""

import threading
import time
from pathlib import Path

from fetcher import volumes
from shared.errors import Refusal


class Bundle:
    """An archive's file, and its folder if it was unpacked. One with a budget is being staged."""

    def __init__(self, file: Path, budget: int | None = None) -> None:
        self.file = file
        self.folder = file.with_name(f"{file.name}.unpacked")
        self.unpacked: Path | None = None  # that folder, once unpacking has begun
        self.size = 0  # on disk
        self.grew_at = time.monotonic()
        self.urgent = threading.Event()  # a caller waits for it, so the budget no longer counts
        self._budget = budget or 0
        if budget is None:
            self.urgent.set()

    def claim(self, size: int) -> None:
        self.size, self.grew_at = size, time.monotonic()
        if size > self._budget and not self.urgent.is_set():
            raise over_budget(self._budget)

    def remove(self) -> None:
        volumes.remove(*filter(None, (self.file, self.unpacked)))


def over_budget(budget: int) -> Refusal:
    return Refusal(413, f"the archive does not fit the staging budget of {budget} bytes")

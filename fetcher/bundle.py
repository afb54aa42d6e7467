"""Code on its way into the pod, and the disk space that it takes."""

import math
import threading
import time
from pathlib import Path

from fetcher import folders
from shared.errors import Refusal

STALL = 5.0  # seconds without data, after which a new download is the better bet


class Bundle:
    """An archive's file, and its folder if it is unpacked. One with a budget is being staged."""

    def __init__(self, file: Path, budget: int | None = None) -> None:
        self.file, self.folder, self.layers = file, Path(f"{file}.unpacked"), Path(f"{file}.layers")
        self.packed = self.unpacked = 0  # bytes on disk
        self.stalls_at = time.monotonic() + STALL
        self.urgent = threading.Event()  # a caller waits for it, so the budget no longer counts
        self._budget = budget or 0
        if budget is None:
            self.urgent.set()

    def receive(self, size: int) -> None:
        """The file is about to have that size."""
        self.packed, self.stalls_at = size, time.monotonic() + STALL
        self._check()

    def unpack(self, space: int) -> None:
        """The folder is about to take that space."""
        self.unpacked, self.stalls_at = space, math.inf
        self._check()

    def remove(self) -> None:
        folders.discard((self.file, self.folder, self.layers))

    def _check(self) -> None:
        if self.packed + self.unpacked > self._budget and not self.urgent.is_set():
            raise over_budget(self._budget)


def over_budget(budget: int) -> Refusal:
    return Refusal(413, f"the archive does not fit the staging budget of {budget} bytes")

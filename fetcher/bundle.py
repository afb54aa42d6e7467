"""Code on its way into the pod, and the disk space that it takes."""

import contextlib
import math
import threading
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from fetcher import folders
from fetcher.settings import Settings
from fetcher.threads import Task
from shared.errors import Refusal
from shared.protocol import Bytecode

STALL = 5.0  # seconds without data, after which a new download is the better bet
MAX_RECORDS = 2000


class Bundle:
    """An archive's file, and its folder if it is unpacked. One with a budget is being staged."""

    def __init__(self, settings: Settings, file: Path, budget: int | None = None) -> None:
        self.settings = settings
        self.file, self.folder, self.layers = file, Path(f"{file}.unpacked"), Path(f"{file}.layers")
        self.packed = self.unpacked = 0  # bytes on disk
        self.content = ""  # the SHA-256 sum of what was downloaded, if its archive can change
        self.records: dict[tuple[str, ...], int] = {}  # pip's lists of what it installed, with their times
        self.bytecode = Bytecode()
        self.stalls_at = time.monotonic() + STALL
        self.urgent = threading.Event()  # a caller waits for it, so the budget no longer counts
        self._budget = budget or 0
        if budget is None:
            self.urgent.set()

    @property
    def size(self) -> int:
        return self.packed + self.unpacked

    def receive(self, size: int) -> None:
        """The file is about to have that size."""
        if size > (limit := self.settings.max_archive_bytes):
            raise Refusal(413, f"the archive is larger than the limit of {limit} bytes")
        self.packed, self.stalls_at = size, time.monotonic() + STALL
        self.check_fits(self._budget)

    def unpack(self, space: int) -> None:
        """The folder is about to take that space."""
        self.unpacked, self.stalls_at = space, math.inf
        self.check_fits(self._budget)

    def note_record(self, path: tuple[str, ...], written: int) -> None:
        """For a file named RECORD."""
        if len(path) > 1 and path[-2].endswith(".dist-info") and len(self.records) < MAX_RECORDS:
            self.records[path] = written

    def check_fits(self, budget: int) -> None:
        if self.size > budget and not self.urgent.is_set():
            raise Refusal(413, f"the archive does not fit the staging budget of {budget} bytes")

    def work_until_urgent(self, steps: Iterator[None]) -> None:
        """Takes steps at low priority. What is left of them is for the caller to take."""
        if not self.urgent.is_set():
            Task(lambda: any(self.urgent.is_set() for _ in steps), low_priority=True).join()

    def work(self, steps: Generator[None, None, None]) -> None:
        """Takes all of them, at low priority for as long as no caller waits."""
        with contextlib.closing(steps):
            self.work_until_urgent(steps)
            for _ in steps:
                pass

    def remove(self) -> None:
        folders.discard((self.file, self.folder, self.layers))

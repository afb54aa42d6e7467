"""Turns an archive into code that is one rename away from its place."""

import threading
import time
from pathlib import Path

from controller.fetcher import volumes, zips
from controller.fetcher.download import Downloader
from controller.fetcher.order import Archive
from controller.fetcher.scope import Scope
from controller.fetcher.settings import Settings
from controller.fetcher.unzip import Unzipper
from shared.errors import Refusal


class Bundle:
    """An archive's file, and its folder if it was unpacked. One with a budget is being staged."""

    def __init__(self, file: Path, budget: int | None = None) -> None:
        self.file = file
        self.unpacked: Path | None = None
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


class Bundler:
    def __init__(self, settings: Settings) -> None:
        self._limit = settings.max_archive_bytes
        self._downloader = Downloader(settings)
        self._unzipper = Unzipper(settings)

    def fill(self, scope: Scope, bundle: Bundle, archive: Archive, keep_archive: bool) -> None:
        """What a failure leaves is for the bundle's owner to remove."""
        if len(archive.literal) > self._limit:
            raise Refusal(413, f"the literal is larger than the limit of {self._limit} bytes")
        if archive.literal:
            bundle.claim(len(archive.literal))
            bundle.file.write_bytes(archive.literal)
        else:
            self._downloader.save(scope, archive, bundle.file, bundle.claim)
        bundle.file.chmod(volumes.READABLE)
        if not keep_archive and zips.is_zip(bundle.file):
            bundle.unpacked = bundle.file.with_name(f"{bundle.file.name}.unpacked")
            self._unzipper.unzip(scope, bundle.file, bundle.unpacked, bundle.claim, bundle.urgent)

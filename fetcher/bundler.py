"""Turns an archive or an image into code that is one rename away from its place."""

from fetcher import volumes, zips
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.download import Downloader
from fetcher.order import Archive, Image
from fetcher.scope import Scope
from fetcher.settings import Settings
from fetcher.unzip import Unzipper
from shared.errors import Refusal


class Bundler:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings = settings
        self._cluster = cluster
        self._limit = settings.max_archive_bytes
        self._downloader = Downloader(settings)
        self._unzipper = Unzipper(settings)

    def fill(self, scope: Scope, bundle: Bundle, archive: Archive | Image, keep_archive: bool) -> None:
        """What a failure leaves is for the bundle's owner to remove."""
        if isinstance(archive, Image):
            from fetcher.oci.pull import pull  # here, so that an idle pod does not pay for it

            pull(scope, archive, bundle, self._settings, self._cluster, self._downloader)
            return
        if len(archive.literal) > self._limit:
            raise Refusal(413, f"the literal is larger than the limit of {self._limit} bytes")
        if archive.literal:
            bundle.claim(len(archive.literal))
            bundle.file.write_bytes(archive.literal)
        else:
            self._downloader.save(scope, archive, bundle.file, bundle.claim)
        bundle.file.chmod(volumes.READABLE)
        if not keep_archive and zips.is_zip(bundle.file):
            bundle.unpacked = bundle.folder
            self._unzipper.unzip(scope, bundle.file, bundle.unpacked, bundle.claim, bundle.urgent)

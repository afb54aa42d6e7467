"""Turns an archive or an image into code that is one rename away from its place."""

import base64

from fetcher import volumes, zips
from fetcher.archives import Archive, Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.download import Downloader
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
        if archive.literal:
            try:
                content = base64.b64decode("".join(archive.literal.split()), validate=True)
            except ValueError:
                raise Refusal(400, "the archive's literal is not base64") from None
            if len(content) > self._limit:
                raise Refusal(413, f"the literal is larger than the limit of {self._limit} bytes")
            bundle.claim(len(content))
            bundle.file.write_bytes(content)
        else:
            self._downloader.save(scope, archive, bundle.file, bundle.claim)
        bundle.file.chmod(volumes.READABLE)
        if not keep_archive and zips.is_zip(bundle.file):
            bundle.unpacked = bundle.folder
            self._unzipper.unzip(scope, bundle.file, bundle.unpacked, bundle.claim, bundle.urgent)

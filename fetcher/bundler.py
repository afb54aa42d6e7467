"""Turns an archive or an image into code that is one rename away from its place."""

import base64

from fetcher import folders, volumes, zips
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
        self._downloader = Downloader(settings)
        self._unzipper = Unzipper(settings)

    def fill(self, scope: Scope, bundle: Bundle, archive: Archive | Image, keep_archive: bool) -> None:
        """What a failure leaves is for the bundle's owner to remove."""
        if isinstance(archive, Image):
            from fetcher.oci.pull import pull  # here, so that an idle pod does not pay for it

            pull(scope, archive, bundle, self._settings, self._cluster, self._downloader)
            return
        with folders.create(bundle.file, volumes.READABLE) as file:
            if archive.literal:
                file.write(self._decoded(archive.literal, bundle))
                file.flush()
            else:
                self._downloader.save(scope, archive, file, bundle.receive)
            if not keep_archive and zips.is_zip(file.fileno()):
                self._unzipper.unzip(scope, file.fileno(), bundle)

    def _decoded(self, literal: str, bundle: Bundle) -> bytes:
        try:
            content = base64.b64decode(literal.encode().translate(None, b" \t\r\n"), validate=True)
        except ValueError:
            raise Refusal(400, "the archive's literal is not base64") from None
        if len(content) > (limit := self._settings.max_archive_bytes):
            raise Refusal(413, f"the literal is larger than the limit of {limit} bytes")
        bundle.receive(len(content))
        return content

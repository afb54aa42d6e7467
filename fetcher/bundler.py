"""Turns an archive or an image into code that is one rename away from its place."""

from fetcher import download, folders, unzip, volumes, zips
from fetcher.archives import Archive, Image
from fetcher.bundle import Bundle
from fetcher.cluster import Cluster
from fetcher.scope import Scope


def fill(
    scope: Scope, bundle: Bundle, archive: Archive | Image, keep_archive: bool, cluster: Cluster
) -> None:
    """What a failure leaves is for the bundle's owner to remove."""
    if isinstance(archive, Image):
        from fetcher.oci.pull import pull  # here, so that an idle pod does not pay for it

        pull(scope, archive, bundle, cluster)
    else:
        _fetch(scope, bundle, archive, keep_archive)
    if bundle.records:
        from fetcher import bytecode  # likewise

        bundle.work(bytecode.validate(scope, bundle))


def _fetch(scope: Scope, bundle: Bundle, archive: Archive, keep_archive: bool) -> None:
    with folders.create(bundle.file, volumes.READABLE) as file:
        if archive.literal:
            bundle.receive(len(content := archive.decoded()))
            file.write(content)
        else:
            download.save(scope, archive, bundle, file)
        file.flush()
        if not keep_archive and zips.is_zip(file.fileno()):
            unzip.unzip(scope, file.fileno(), bundle)

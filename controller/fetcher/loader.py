"""Loads a function: at most one in the pod's life, unless the Environment is `infinite`.

Everything is fetched before anything is put in place. So a failed fetch leaves the pod as it was, and
from the first file in place the pod counts as loaded, whatever the runtime then says.
"""

import asyncio
import secrets
import shutil
from pathlib import Path

from controller.fetcher import download, unzip
from controller.fetcher.cluster import Cluster
from controller.fetcher.order import Archive, Order
from controller.fetcher.runtime import Runtime
from controller.fetcher.settings import Settings
from shared import tracing
from shared.errors import Refusal, UserError

MAX_LOADS = 64  # at once, in an `infinite` pod
READABLE = 0o755  # the runtime may be another user, and Fission's files are executable

Folders = dict[Path, dict[str, bytes]]


class Loader:
    def __init__(self, settings: Settings, cluster: Cluster, runtime: Runtime) -> None:
        self._settings = settings
        self._cluster = cluster
        self._runtime = runtime
        self._code = settings.path("/userfunc")
        self._mark = settings.path("/var/run/warmpool/loaded")  # outlives a restart of this container
        self._loading = 0
        try:
            for folder in (self._code, self._mark.parent):
                folder.mkdir(parents=True, exist_ok=True)
            self._loaded = self._mark.exists()
        except OSError as error:
            raise UserError(f"cannot use {error.filename}: {error.strerror}") from None

    @property
    def used(self) -> bool:
        return self._loaded or self._loading > 0

    async def load(self, order: Order) -> None:
        if self._settings.pod_uid and order.pod_uid not in (None, self._settings.pod_uid):
            raise Refusal(409, "this address now belongs to another pod")
        if self.used and not self._settings.multiple_functions:
            raise Refusal(409, "this pod already has a function")
        if self._loading >= MAX_LOADS:
            raise Refusal(502, f"this pod is already loading {MAX_LOADS} functions")
        self._loading += 1
        try:
            async with asyncio.timeout(self._settings.load_timeout):
                with tracing.span("fetch"):
                    path = await self._install(order)
                with tracing.span("load"):
                    await self._runtime.load(order, path)
        except TimeoutError:
            raise Refusal(500, f"the load took more than {self._settings.load_timeout:g} s") from None
        except OSError as error:
            raise Refusal(500, f"cannot write the function's files: {error.strerror}") from None
        finally:
            self._loading -= 1

    async def _install(self, order: Order) -> Path:
        source = order.source
        archive = source if isinstance(source, Archive) else await self._cluster.archive(source)
        target = self._code / order.filename
        file = self._code / f".{secrets.token_hex(8)}"  # beside the target, to be renamed into place
        folder, replaced = file.with_suffix(".new"), file.with_suffix(".old")
        try:
            folders = await self._configuration(order)
            await self._fetch(archive, file)
            unpack = not order.keep_archive and unzip.is_zip(file)
            if unpack:
                await unzip.unzip(file, folder, self._settings)

            self._loaded = True
            self._mark.touch()
            _write(folders)
            if target.exists():  # an earlier generation, in an `infinite` pod
                target.rename(replaced)
            (folder if unpack else file).rename(target)
        finally:
            for leftover in (file, folder, replaced):
                _remove(leftover)
        return target

    async def _fetch(self, archive: Archive, file: Path) -> None:
        if len(archive.literal) > self._settings.max_archive_bytes:
            raise Refusal(
                413, f"the literal is larger than the limit of {self._settings.max_archive_bytes} bytes"
            )
        if archive.literal:
            file.write_bytes(archive.literal)
        else:
            await download.download(archive, file, self._settings)
        file.chmod(READABLE)

    async def _configuration(self, order: Order) -> Folders:
        """The files of the function's Secrets and ConfigMaps, read side by side."""
        reads = {f"/secrets/{item}": self._cluster.secret(item) for item in order.secrets}
        reads |= {f"/configs/{item}": self._cluster.config_map(item) for item in order.config_maps}
        folders = {}
        for path, files in zip(
            reads, await asyncio.gather(*reads.values(), return_exceptions=True), strict=True
        ):
            if isinstance(files, BaseException):
                raise files
            folders[self._settings.path(path)] = files
        return folders


def _write(folders: Folders) -> None:
    """Each file appears whole, since an `infinite` pod's other functions may be reading it."""
    for folder, files in folders.items():
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / "..partial"  # Kubernetes allows no key to start with two dots
        for key, content in files.items():
            partial.write_bytes(content)
            partial.chmod(READABLE)
            partial.rename(folder / key)
        for path in folder.iterdir():
            if path.name not in files:
                _remove(path)


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)

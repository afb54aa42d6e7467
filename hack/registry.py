"""A real registry, Debian's `docker-registry`, and small images to push to it.

async with Registry.running(folder, "127.0.0.1", password=True) as registry:
    digest = await registry.push("hello:v1", layer({"main.py": b"..."}))
    oci = {"image": f"{registry.host}/hello:v1", "digest": digest, "imagePullSecrets": [{"name": "pull"}]}
    await space.create("Secret", "pull", **registry.pull_secret())
"""

import base64
import contextlib
import gzip
import hashlib
import io
import json
import shutil
import tarfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Self

import aiohttp
from yarl import URL

from hack.process import Process, free_port
from shared.errors import UserError
from shared.sockets import host_port
from shared.wire import Json

PROGRAM = "docker-registry"
USER, PASSWORD = "tester", "open-sesame"
MANIFEST, INDEX = "application/vnd.oci.image.manifest.v1+json", "application/vnd.oci.image.index.v1+json"

_BCRYPT = "$2b$04$ze8MlyXMXdck8U3oI/056OUK.p0VMU.uJSx2dgNKdQ5287B4WQbFa"  # of PASSWORD


def installed() -> bool:
    return shutil.which(PROGRAM) is not None


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def layer(files: Mapping[str, bytes]) -> bytes:
    """A gzipped tar, as Fission's builder makes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(buffer.getvalue(), compresslevel=1, mtime=0)


class Registry:
    def __init__(self, host: str, session: aiohttp.ClientSession) -> None:
        self.host = host  # with the port, as an image's name has it
        self._session = session
        self._url = URL(f"http://{host}/v2/")

    @classmethod
    @contextlib.asynccontextmanager
    async def running(
        cls, folder: Path, address: str = "127.0.0.1", port: int = 0, *, password: bool = False
    ) -> AsyncIterator[Self]:
        """It speaks plain HTTP, and keeps its images and its log in `folder`."""
        if not installed():
            raise UserError(f"{PROGRAM} is not installed; it is the Debian package of that name")
        host = host_port(address, port or free_port())
        folder.mkdir(parents=True, exist_ok=True)
        config: Json = {
            "version": "0.1",
            "http": {"addr": host},
            "storage": {"filesystem": {"rootdirectory": str(folder / "images")}},
        }
        if password:
            (folder / "htpasswd").write_text(f"{USER}:{_BCRYPT}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        (folder / "config.json").write_text(json.dumps(config))
        process = await Process.start([PROGRAM, "serve", folder / "config.json"], folder / "registry.log")
        try:
            async with aiohttp.ClientSession(
                headers={"Authorization": f"Basic {_auth(PASSWORD)}"}
            ) as session:
                registry = cls(host, session)
                await process.until(registry._answers)
                yield registry
        finally:
            await process.stop()

    def pull_secret(self, password: str = PASSWORD) -> Json:
        """The fields of a Secret for this registry."""
        config = json.dumps({"auths": {self.host: {"auth": _auth(password)}}})
        return {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}}

    async def push(self, name: str, *layers: bytes, title: str = "") -> str:
        """`name` is REPOSITORY:TAG. Gives the manifest's digest."""
        return digest_of(await self._push_image(name, layers, title))

    async def push_index(self, name: str, layers: Mapping[str, bytes]) -> str:
        """Of an image of one layer for each architecture, tagged TAG-ARCHITECTURE. Gives its digest."""
        entries = []
        for architecture, content in layers.items():
            manifest = await self._push_image(f"{name}-{architecture}", (content,))
            platform = {"os": "linux", "architecture": architecture}
            entries.append(_descriptor(MANIFEST, manifest) | {"platform": platform})
        return digest_of(await self._put_manifest(name, INDEX, {"manifests": entries}))

    async def _push_image(self, name: str, layers: tuple[bytes, ...], title: str = "") -> bytes:
        config = b"{}"
        for blob in (config, *layers):
            uploads = self._url / name.partition(":")[0] / "blobs/uploads/"
            async with self._session.post(uploads, raise_for_status=True) as reply:
                place = uploads.join(URL(reply.headers["Location"])).update_query(digest=digest_of(blob))
            async with self._session.put(place, data=io.BytesIO(blob), raise_for_status=True):
                pass
        named = {"annotations": {"org.opencontainers.image.title": title}} if title else {}
        fields = {
            "config": _descriptor("application/vnd.oci.image.config.v1+json", config),
            "layers": [
                _descriptor("application/vnd.oci.image.layer.v1.tar+gzip", blob) | named for blob in layers
            ],
        }
        return await self._put_manifest(name, MANIFEST, fields)

    async def _put_manifest(self, name: str, kind: str, fields: Json) -> bytes:
        repository, _, tag = name.partition(":")
        body = json.dumps({"schemaVersion": 2, "mediaType": kind, **fields}).encode()
        url = self._url / repository / "manifests" / tag
        async with self._session.put(url, data=body, headers={"Content-Type": kind}, raise_for_status=True):
            return body

    async def _answers(self) -> bool:
        with contextlib.suppress(aiohttp.ClientConnectionError):
            async with self._session.get(self._url) as reply:
                return reply.status == 200
        return False


def _auth(password: str) -> str:
    return base64.b64encode(f"{USER}:{password}".encode()).decode()


def _descriptor(kind: str, content: bytes) -> Json:
    return {"mediaType": kind, "digest": digest_of(content), "size": len(content)}

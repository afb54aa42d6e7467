"""A real fetcher process, beside a server that plays the runtime and the storage service."""

import asyncio
import base64
import contextlib
import io
import json
import ssl
import sys
import tarfile
import time
import zipfile

import aiohttp
import pytest
from aiohttp import web

from hack.bench import usage
from hack.local import keys
from hack.process import free_port
from hack.waiting import eventually
from shared import signing

UID = "9e2d64b1-03fa-4c87-b5d9-7a18c0e4f36d"


def zipped(*entries, method=zipfile.ZIP_DEFLATED):
    """Each entry is (name, content) or (name, content, mode)."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content, *mode in entries:
            info = zipfile.ZipInfo(name)
            info.external_attr = (mode[0] if mode else 0o100600) << 16
            archive.writestr(info, content, method)
    return buffer.getvalue()


def entry(name, content=b"", **fields):
    """Of a tar."""
    info = tarfile.TarInfo(name)
    for key, value in ({"size": len(content)} | fields).items():
        setattr(info, key, value)
    return info.tobuf() + content + bytes(-len(content) % 512)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=target)


def literal(content):
    return {"type": "literal", "literal": base64.b64encode(content).decode()}


def order(archive, *, uid=UID, version=3, timeout=None, **fetch):
    filename = fetch.setdefault("filename", "deployarchive")
    body = {
        "FetchReq": {"fetchType": 1, "package": {"name": "pkg", "namespace": "default"}, **fetch},
        "LoadReq": {"filepath": f"/userfunc/{filename}", "functionName": "hello.main", "envVersion": version},
    }
    ours = {"podUID": uid, "epoch": 1, "archive": archive} | ({"timeoutSeconds": timeout} if timeout else {})
    return body if archive is None else {**body, "Warmpool": ours}


def basic(password, user="user"):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def server_tls(folder):
    """Its certificate is `folder / "tls.crt"`."""
    keys.write_certificate(certificate := folder / "tls.crt", key := folder / "tls.key")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    return tls


def tree(folder):
    """Every name under it, hidden ones too."""
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


class Held:
    """A reply of the storage service that sends half of its content, and the rest when it is let go."""

    def __init__(self, content):
        self._content = content
        self.began, self.go, self.abandoned = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        half = len(self._content) // 2
        response = web.StreamResponse(headers={"Content-Length": str(len(self._content))})
        await response.prepare(request)
        await response.write(self._content[:half])
        self.began.set()
        try:
            await self.go.wait()
        except asyncio.CancelledError:
            self.abandoned.set()
            raise
        await response.write(self._content[half:])
        return response


def answer(status, **headers):
    """A reply of the storage service with headers, such as `Retry_After`."""

    async def reply(_):
        return web.Response(status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})

    return reply


class Rig:
    def __init__(self, root):
        self.root = root
        self.port, self.peer_port = free_port(), free_port()
        self.url, self.peer = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.peer_port}"
        self.loads, self.downloads, self.fetched = [], [], []
        self.replies = []  # of the storage service, in turn: bytes, a status, or a handler
        self.seen = []  # what the runtime's volume held at each load
        self.runtime_reply = (200, "")
        self.gate = asyncio.Event()  # the runtime answers while this is set
        self.gate.set()
        self.process = None

    async def __aenter__(self):
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(total=120)
        )
        app = web.Application()
        app.router.add_post("/{path:.*}", self._load)
        app.router.add_get("/{path:.*}", self._download)
        self._runner = web.AppRunner(app, shutdown_timeout=1, handler_cancellation=True)
        await self._runner.setup()
        return self

    async def __aexit__(self, *_):
        self.gate.set()
        await self.session.close()
        await self.stop()
        await self._runner.cleanup()

    async def start_peer(self):
        if not self._runner.sites:
            await web.TCPSite(self._runner, "127.0.0.1", self.peer_port).start()

    async def start(self, *, peer=True, staging=False, files=None, **variables):
        if staging and not (self.root / "userfunc").exists():  # a link stands for the mount of a subPath
            (self.state / "userfunc").mkdir(parents=True)
            (self.root / "userfunc").symlink_to(self.state / "userfunc")
        if peer:
            await self.start_peer()
        env = {
            "WARMPOOL_HOST": "127.0.0.1",
            "WARMPOOL_LISTEN_PORT": self.port,
            "WARMPOOL_RUNTIME_PORT": self.peer_port,
            "WARMPOOL_ROOT": self.root,
            "POD_NAME": "pool-x2k9q",
            "POD_UID": UID,
            **variables,
        }
        with (self.root / "log").open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(("prlimit", f"--nofile={files}") if files else ()),
                *(sys.executable, "-m", "warmpool", "fetcher"),
                env={key: str(value) for key, value in env.items()},
                stderr=log,
            )

        async def alive():
            if self.process.returncode is not None:
                pytest.fail(self.log)
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await self.get("/healthz") == 200

        await eventually(alive, interval=0.02)

    async def stop(self):
        if self.process and self.process.returncode is None:
            self.process.terminate()
            assert await self.process.wait() == 0
            assert "Traceback" not in self.log

    @property
    def log(self):
        return (self.root / "log").read_text()

    @property
    def code(self):
        return self.root / "userfunc/deployarchive"

    @property
    def state(self):
        return self.root / "var/run/warmpool"

    @property
    def scratch(self):
        """What is staged, or on its way."""
        return list(self.state.glob(".*"))

    def megabytes(self, field):
        return usage.megabytes(self.process.pid, field)

    async def get(self, path):
        async with self.session.get(self.url + path) as response:
            return response.status

    async def specialize(self, body, key=None, skew=0):
        """The status, and the cause of a failure. The answer of a success is kept in `fetched`."""
        status, text = await self.post("/specialize", body, key, skew)
        if status != 200:
            return status, text
        self.fetched.append(text)
        return status, ""

    async def stage(self, archive, *, budget=10**8, uid=UID, keep=False, key=None):
        body = {"podUID": uid, "epoch": 1, "archive": archive, "keepArchive": keep, "budgetBytes": budget}
        return (await self.post("/stage", body, key))[0]

    async def post(self, path, body, key=None, skew=0):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = signing.sign(key, "POST", path, data, time.time() + skew) if key else {}
        async with self.session.post(self.url + path, data=io.BytesIO(data), headers=headers) as reply:
            return reply.status, await reply.text()

    async def _load(self, request):
        self.loads.append((request.path, request.headers, await request.read()))
        self.seen.append(sorted(path.name for path in self.code.parent.iterdir()))
        await self.gate.wait()
        status, text = self.runtime_reply
        if not status:
            request.transport.abort()
        return web.Response(status=status or 200, text=text)

    async def _download(self, request):
        self.downloads.append((request.raw_path, request.headers))
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            return await reply(request)
        return web.Response(status=reply) if isinstance(reply, int) else web.Response(body=reply)

"""A pod whose real fetcher and example runtime run as local processes, with its volumes as folders.

Both containers share one root folder and the user's own rights: nothing is isolated.
"""

import base64
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import aiohttp

from hack import ROOT
from hack.api import UNREACHABLE, ApiError, path
from hack.local.control_plane import ControlPlane
from hack.local.sandbox import CannotStart, Sandbox
from hack.process import Process
from shared import labels
from shared.errors import UserError
from shared.sockets import host_port
from shared.wire import Json

RUNTIME = (sys.executable, "-u", str(ROOT / "examples/runtime/server.py"))
TOKEN_LIFE = 30 * 86400  # nothing here renews a token


class Real(Sandbox):
    def __init__(self, pod: Json, ip: str, root: Path, plane: ControlPlane, warmpool: Sequence[str]) -> None:
        self._pod = pod
        self._ip = ip
        self._plane = plane
        self._warmpool = warmpool
        self._namespace: str = pod["metadata"]["namespace"]
        self.root = root
        self.processes: dict[str, Process] = {}

    async def start(self, container: Json) -> bool:
        name = container["name"]
        try:
            await self._mount(container)
            env = await self._variables(container)
        except (ApiError, *UNREACHABLE) as error:
            raise CannotStart("CreateContainerConfigError", str(error)) from error

        env |= {"WARMPOOL_ROOT": str(self.root), "HOSTNAME": self._pod["metadata"]["name"]}
        if name == labels.FETCHER_CONTAINER:
            program, *arguments = container.get("command", ["warmpool"]) + container.get("args", [])
            if program != "warmpool":
                raise CannotStart("RunContainerError", f"the local cluster cannot run {program}")
            command = [*self._warmpool, *arguments]
            probe = f"{host_port(self._ip, labels.FETCHER_PORT)}/readiness-healthz"
            env |= {"WARMPOOL_HOST": self._ip, "WARMPOOL_RUNTIME_HOST": self._ip}
            env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self._plane.port)}
        else:
            command, probe = list(RUNTIME), f"{host_port(self._ip, labels.RUNTIME_PORT)}/healthz"
            env |= {"RUNTIME_HOST": self._ip, "USERFUNCVOL": str(self.root / "userfunc")}

        process = self.processes[name] = await Process.start(command, self.root / f"{name}.log", env=env)
        try:
            await process.until(lambda: _answers(f"http://{probe}"))
        except UserError:
            await process.kill()
            return False
        return True

    async def wait(self, container: Json) -> int:
        code = await self.processes[container["name"]].wait(None)
        return code if code >= 0 else 128 - code

    async def stop(self, container: Json, grace: float) -> None:
        if process := self.processes.get(container["name"]):
            await (process.stop(grace) if grace > 0 else process.kill())

    async def _variables(self, container: Json) -> dict[str, str]:
        env: dict[str, str] = {}
        for source in container.get("envFrom", []):
            kind, key = ("Secret", "secretRef") if "secretRef" in source else ("ConfigMap", "configMapRef")
            data = await self._data(kind, source[key])
            env |= {source.get("prefix", "") + name: value.decode() for name, value in data.items()}
        for variable in container.get("env", []):
            name, source = variable["name"], variable.get("valueFrom", {})
            if "fieldRef" in source:
                env[name] = self._field(source["fieldRef"]["fieldPath"])
            elif ref := source.get("secretKeyRef") or source.get("configMapKeyRef"):
                data = await self._data("Secret" if "secretKeyRef" in source else "ConfigMap", ref)
                if ref["key"] in data:
                    env[name] = data[ref["key"]].decode()
                elif not ref.get("optional"):
                    raise CannotStart("CreateContainerConfigError", f"no key {ref['key']} in {ref['name']}")
            else:
                env[name] = variable.get("value", "")
        return env

    async def _mount(self, container: Json) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        volumes = {volume["name"]: volume for volume in self._pod["spec"].get("volumes", [])}
        for mount in container.get("volumeMounts", []):
            folder = self._inside(mount["mountPath"])
            if mount.get("subPath") and (whole := self._whole(mount["name"])):
                part = self._inside(f"{whole}/{mount['subPath']}")
                part.mkdir(parents=True, exist_ok=True)
                if not folder.exists():
                    folder.parent.mkdir(parents=True, exist_ok=True)
                    folder.symlink_to(part)
                continue
            folder.mkdir(parents=True, exist_ok=True)
            volume = volumes[mount["name"]]
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, contents in (await self._files(source)).items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(contents)

    def _inside(self, path: str) -> Path:
        folder = (self.root / path.lstrip("/")).resolve()
        if not folder.is_relative_to(self.root.resolve()):
            raise CannotStart("CreateContainerConfigError", f"{path} leaves the pod's folder")
        return folder

    def _whole(self, volume: str) -> str:
        """Where some container mounts all of that volume, if one does. A `subPath` becomes a link into it."""
        mounts = (mount for item in self._pod["spec"]["containers"] for mount in item.get("volumeMounts", []))
        return next((m["mountPath"] for m in mounts if m["name"] == volume and not m.get("subPath")), "")

    async def _files(self, source: Json) -> dict[str, bytes]:
        if token := source.get("serviceAccountToken"):
            return {token["path"]: await self._token()}
        if downward := source.get("downwardAPI"):
            items = [item for item in downward.get("items", []) if "fieldRef" in item]
            return {item["path"]: self._field(item["fieldRef"]["fieldPath"]).encode() for item in items}
        if ref := source.get("secret") or source.get("configMap"):
            data = await self._data("Secret" if "secret" in source else "ConfigMap", ref)
            paths = {item["key"]: item["path"] for item in ref.get("items", [])} or {key: key for key in data}
            return {paths[key]: value for key, value in data.items() if key in paths}
        return {}

    async def _data(self, kind: str, ref: Json) -> dict[str, bytes]:
        read = self._plane.api.find if ref.get("optional") else self._plane.api.get
        found = await read(kind, ref.get("secretName") or ref["name"], self._namespace) or {}
        decode = base64.b64decode if kind == "Secret" else str.encode
        return {key: decode(value) for key, value in found.get("data", {}).items()}

    async def _token(self) -> bytes:
        meta = self._pod["metadata"]
        bound = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
        where = path("ServiceAccount", self._pod["spec"]["serviceAccountName"], self._namespace, "token")
        request = {"spec": {"expirationSeconds": TOKEN_LIFE, "boundObjectRef": bound}}
        return str((await self._plane.api.request("POST", where, request))["status"]["token"]).encode()

    def _field(self, field_path: str) -> str:
        if keyed := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field_path):
            return str(self._pod["metadata"].get(keyed[1], {}).get(keyed[2], ""))
        section, _, key = field_path.partition(".")
        if section == "status":
            return self._ip if key.startswith("pod") else "127.0.0.1"
        value = self._pod[section].get(key, "")
        return value if isinstance(value, str) else "\n".join(f'{k}="{v}"' for k, v in value.items())


async def _answers(url: str) -> bool:
    try:
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(total=5)) as response:
            return response.status == 200
    except (TimeoutError, aiohttp.ClientError):
        return False

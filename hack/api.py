"""A raw-JSON Kubernetes client, addressed by kind. It shares no code with the controller that it checks."""

import base64
import builtins
import ssl
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import aiohttp
import orjson
import yaml

from shared.wire import Json

_VERSIONS = {
    "v1": "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume Pod ResourceQuota Secret "
    "Service ServiceAccount",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration "
    "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apps/v1": "DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "Job",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "fission.io/v1": "Environment Function Package HTTPTrigger FunctionVersion FunctionAlias FissionTenant",
    "networking.k8s.io/v1": "NetworkPolicy",
    "node.k8s.io/v1": "RuntimeClass",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass",
}
KINDS = {kind: version for version, kinds in _VERSIONS.items() for kind in kinds.split()}

# What a call raises while the API server is down.
UNREACHABLE = (aiohttp.ClientError, TimeoutError)


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def path(kind: str, name: str = "", namespace: str = "", subresource: str = "", version: str = "") -> str:
    version = version or KINDS[kind]
    word = kind.lower()
    plural = word if word == "endpoints" else word + "es" if word[-1] == "s" else word + "s"
    parts = [
        "/api/v1" if version == "v1" else f"/apis/{version}",
        namespace and f"namespaces/{quote(namespace, safe='')}",
        plural[:-2] + "ies" if word.endswith("cy") else plural,
        quote(name, safe=""),
        subresource,
    ]
    return "/".join(filter(None, parts))


class Api:
    """An empty `namespace` means a cluster-wide kind, or every namespace."""

    def __init__(self, url: str, ca: str, token: str) -> None:
        self.url = url
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=ca)),
            headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
            timeout=aiohttp.ClientTimeout(total=120),
        )

    @classmethod
    def from_kubeconfig(cls, file: Path) -> Self:
        """For a kubeconfig of one cluster with an embedded CA, and one user with a token."""
        config = yaml.safe_load(file.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        return cls(
            cluster["server"], base64.b64decode(cluster["certificate-authority-data"]).decode(), user["token"]
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, body: object = None, *, media: str = "application/json", **query: str
    ) -> Any:
        """The decoded reply, or its text if that is not JSON. Raises ApiError for an error status."""
        data = None if body is None else orjson.dumps(body)
        async with self._session.request(
            method, self.url + path, data=data, params=query, headers={"Content-Type": media}
        ) as response:
            raw = await response.read()
        reply: Any = orjson.loads(raw) if response.content_type == "application/json" else raw.decode()
        if response.status >= 400:
            raise ApiError(response.status, reply.get("message", "") if isinstance(reply, dict) else reply)
        return reply

    async def get(self, kind: str, name: str, namespace: str = "") -> Json:
        return dict(await self.request("GET", path(kind, name, namespace)))

    async def find(self, kind: str, name: str, namespace: str = "") -> Json | None:
        """Like `get`, with None for an object that is not there."""
        try:
            return await self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(
        self, kind: str, namespace: str = "", *, labels: str | Mapping[str, str] = "", fields: str = ""
    ) -> builtins.list[Json]:
        if not isinstance(labels, str):
            labels = ",".join(f"{key}={value}" for key, value in labels.items())
        reply = await self.request(
            "GET", path(kind, "", namespace), labelSelector=labels, fieldSelector=fields
        )
        return [{"kind": kind, "apiVersion": KINDS[kind], **item} for item in reply["items"]]

    async def create(self, manifest: Json, **query: str) -> Json:
        """`apiVersion` may be left out. `dryRun="All"` shows what admission would do."""
        manifest = _versioned(manifest)
        where = path(
            manifest["kind"], "", manifest["metadata"].get("namespace", ""), "", manifest["apiVersion"]
        )
        return dict(await self.request("POST", where, manifest, **query))

    async def apply(self, manifest: Json) -> Json:
        """Creates or updates, by server-side apply."""
        manifest = _versioned(manifest)
        meta = manifest["metadata"]
        where = path(manifest["kind"], meta["name"], meta.get("namespace", ""), "", manifest["apiVersion"])
        media = "application/apply-patch+yaml"
        return dict(
            await self.request("PATCH", where, manifest, media=media, fieldManager="hack", force="true")
        )

    async def patch(
        self,
        kind: str,
        name: str,
        namespace: str,
        patch: Json | builtins.list[Json],
        *,
        subresource: str = "",
    ) -> Json:
        """A merge patch, or a JSON patch if it is a list."""
        media = f"application/{'merge' if isinstance(patch, dict) else 'json'}-patch+json"
        return dict(await self.request("PATCH", path(kind, name, namespace, subresource), patch, media=media))

    async def delete(self, kind: str, name: str, namespace: str = "", *, grace: int | None = None) -> None:
        """An object that is gone already is no error."""
        if not name:
            raise ValueError(f"no {kind} was named")
        try:
            await self.request("DELETE", path(kind, name, namespace), {"gracePeriodSeconds": grace})
        except ApiError as error:
            if error.status != 404:
                raise

    async def delete_all(self, kind: str, namespace: str, *, grace: int | None = None) -> None:
        await self.request("DELETE", path(kind, "", namespace), {"gracePeriodSeconds": grace})

    async def watch(self, kind: str, version: str, namespace: str = "") -> AsyncIterator[tuple[str, Json]]:
        """Each change after that resourceVersion, as (type, object), until the server ends the stream."""
        query = {"watch": "true", "resourceVersion": version}
        url, timeout = self.url + path(kind, "", namespace), aiohttp.ClientTimeout(connect=30)
        async with self._session.get(url, params=query, timeout=timeout, raise_for_status=True) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event["type"], event["object"]


def _versioned(manifest: Json) -> Json:
    return manifest if "apiVersion" in manifest else {"apiVersion": KINDS[manifest["kind"]], **manifest}

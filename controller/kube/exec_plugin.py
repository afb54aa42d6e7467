"""Runs a kubeconfig's exec plugin. Unlike the library's runner, this lets a login show its prompt."""

import asyncio
import base64
import contextlib
import json
import os
from pathlib import Path

from shared.wire import Json

_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


async def run(plugin: Json, cluster: Json) -> Json:
    """Gives the credentials as the fields of a kubeconfig's user. Raises ValueError."""
    if missing := [key for key in ("command", "apiVersion") if not plugin.get(key)]:
        raise ValueError(f"its exec plugin has no {missing[0]}")
    name, mode = f"its exec plugin {plugin['command']}", plugin.get("interactiveMode")
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise ValueError(f"{name} needs a terminal, since its interactiveMode is Always")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {item["name"]: item["value"] for item in plugin.get("env") or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *plugin.get("args") or (),
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        raise ValueError(
            f"{name} cannot be run: {error.strerror}. {plugin.get('installHint') or ''}"
        ) from None
    try:
        answer, _ = await process.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise ValueError(f"{name} ended with status {process.returncode}")
    if not (user := _user(answer)):
        raise ValueError(f"{name} printed no ExecCredential with a token or a client certificate")
    return user


def _cluster_info(cluster: Json) -> Json:
    info = {key: cluster[key] for key in _CLUSTER_INFO if key in cluster}
    if path := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", base64.b64encode(Path(path).read_bytes()).decode())
    for item in cluster.get("extensions", ()):
        if item["name"] == "client.authentication.k8s.io/exec":
            info["config"] = item["extension"]
    return info


def _user(answer: bytes) -> Json:
    try:
        status = json.loads(answer)["status"]
        user = {"token": status["token"]} if status.get("token") else {}
        if certificate := status.get("clientCertificateData"):
            user["client-certificate-data"] = base64.b64encode(certificate.encode())
            user["client-key-data"] = base64.b64encode(status["clientKeyData"].encode())
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}
    return user

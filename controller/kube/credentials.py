"""Turns a kubeconfig's context, or a pod's own ServiceAccount, into a connection, with kubernetes-asyncio.

Importing that library loads all its generated models, which takes about half a second. So each function
imports it on first use, and a command that reads no kubeconfig starts without it.
"""

import base64
import contextlib
import json
import logging
import os
import re
import ssl
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from controller.kube import exec_plugin, proxies
from controller.kube.kubeconfig import Context
from shared.errors import UserError
from shared.wire import Json

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject

NO_KUBECONFIG = "there is no kubeconfig: pass --kubeconfig, or set KUBECONFIG"

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

logging.getLogger("kubernetes_asyncio").addHandler(logging.NullHandler())  # it logs what it raises too


@dataclass(frozen=True)
class Credentials:
    configuration: "Configuration"
    namespace: str  # of the context
    context: str = ""  # its name; a pod has none
    impersonation: tuple[tuple[str, str], ...] = ()  # headers, some of which may repeat

    async def headers(self) -> dict[str, str]:
        found = (await self.configuration.auth_settings()).values()
        return {item["key"]: item["value"] for item in found if item["value"]}

    def transport(self) -> "RESTClientObject":
        from kubernetes_asyncio.client.rest import RESTClientObject

        try:
            # No limit on connections: each caller bounds its own, and no write may queue behind a watch.
            transport = RESTClientObject(self.configuration, maxsize=0)
        except OSError as error:
            raise UserError(f"cannot use the kubeconfig's certificates: {error}") from error
        # As in Go, an intermediate CA will do. The library gives no other way to its TLS settings.
        transport.pool_manager.connector._ssl.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # type: ignore[union-attr]
        transport.pool_manager.headers.extend(self.impersonation)  # on the session, so that none lacks them
        return transport


def default_kubeconfig() -> str:
    """Where kubectl would look. Empty if nothing is named and nothing is there."""
    if named := os.environ.get("KUBECONFIG"):
        return named
    with contextlib.suppress(RuntimeError, OSError):  # a pod's user may have no home
        if (usual := Path("~/.kube/config").expanduser()).exists():
            return str(usual)
    return ""


async def load(kubeconfig: str, context: str) -> Credentials:
    """As for kubectl, a pod's ServiceAccount is used only where there is no kubeconfig."""
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException

    kubeconfig = kubeconfig or default_kubeconfig()
    if not kubeconfig and (context or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise UserError(NO_KUBECONFIG)
    configuration = Configuration()
    configuration.trust_env = False  # aiohttp would read ~/.netrc, and miss a CIDR in NO_PROXY
    configuration.disable_strict_ssl_verification = True  # Go does not ask a CA for key identifiers either
    try:
        if kubeconfig:
            return await _of_context(Context.read(kubeconfig, context), configuration)
        return _of_pod(configuration)
    except (ConfigException, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = re.sub(r"(?s)\{.*\}", "...", str(error))  # the library names an entry by quoting all of it
        source = f"the kubeconfig {kubeconfig}" if kubeconfig else "this pod's ServiceAccount"
        raise UserError(f"cannot use {source}: {cause}") from None


def _of_pod(configuration: "Configuration") -> Credentials:
    from kubernetes_asyncio.config import load_incluster_config

    load_incluster_config(client_configuration=configuration)
    configuration.proxy = proxies.choose(str(configuration.host))
    namespace = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else ""
    return Credentials(configuration, namespace or "default")


async def _of_context(context: Context, configuration: "Configuration") -> Credentials:
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    impersonation = tuple(context.impersonation())
    proxy = proxies.choose(context.cluster["server"], context.cluster.get("proxy-url", ""))
    config = {
        "clusters": [{"name": "it", "cluster": context.cluster}],
        "users": [{"name": "it", "user": await _user(context)}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    await KubeConfigLoader(config, "it").load_and_set(configuration)
    configuration.proxy = proxy
    return Credentials(configuration, context.namespace or "default", context.name, impersonation)


async def _user(context: Context) -> Json:
    """With its token file read and its plugin run, which the library does not do as kubectl does."""
    if not context.cluster["server"].startswith("https://"):
        return {}  # kubectl sends no credential without TLS either
    user = dict(context.user)
    if (provider := user.get("auth-provider", {}).get("name")) not in (None, "oidc", "gcp"):
        raise ValueError(f"its auth-provider {provider} is not supported; use an exec plugin")
    if provider == "oidc":
        user["token"] = _id_token(user.pop("auth-provider").get("config", {}))
    if path := user.pop("tokenFile", ""):
        user["token"] = Path(path).read_text()
    plugin = user.pop("exec", None)
    if plugin and not user.keys() & {"token", "username", "client-certificate", "client-certificate-data"}:
        user |= await exec_plugin.run(plugin, context.cluster)
    if "token" in user:
        user["token"] = user["token"].strip()
        if not (user["token"] and user["token"].isprintable()):
            raise ValueError("its token is not one line of text")
    return user


def _id_token(config: Json) -> str:
    """It is never refreshed here. A refresh token may work only once, and kubectl would lose it."""
    token: str = config.get("id-token", "")
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")) if token else {"exp": 0}
    if claims.get("exp", float("inf")) < time.time():
        raise ValueError("its OIDC id-token is missing or has expired; any kubectl command renews it")
    return token

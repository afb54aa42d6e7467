"""Reads a kubeconfig, or a pod's own account, with kubernetes-asyncio.

Importing that library loads all its generated models, which takes about half a second. So each function
imports it on first use, and a command that reads no kubeconfig starts without it.
"""

import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from shared.errors import UserError

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

logging.getLogger("kubernetes_asyncio").addHandler(logging.NullHandler())  # it logs what it raises too


@dataclass(frozen=True)
class Credentials:
    configuration: "Configuration"
    namespace: str  # of the context

    async def headers(self) -> dict[str, str]:
        found = (await self.configuration.auth_settings()).values()
        return {item["key"]: item["value"] for item in found if item["value"]}

    def transport(self) -> "RESTClientObject":
        from kubernetes_asyncio.client.rest import RESTClientObject

        try:
            # No limit on connections: each caller bounds its own, and no write may queue behind a watch.
            return RESTClientObject(self.configuration, maxsize=0)
        except OSError as error:
            raise UserError(f"cannot use the kubeconfig's certificates: {error}") from error


def default_kubeconfig() -> str:
    """Where kubectl would look. Empty if nothing is named and nothing is there."""
    usual = Path("~/.kube/config").expanduser()
    return os.environ.get("KUBECONFIG") or (str(usual) if usual.exists() else "")


async def load(kubeconfig: str, context: str) -> Credentials:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException, load_incluster_config

    configuration = Configuration()
    in_pod = not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    kubeconfig = "" if in_pod else kubeconfig or default_kubeconfig()
    if not (in_pod or kubeconfig):
        raise UserError("there is no kubeconfig: pass --kubeconfig, or set KUBECONFIG")
    try:
        if in_pod:
            load_incluster_config(client_configuration=configuration)
            namespace = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else ""
        else:
            namespace = await _read(kubeconfig, context, configuration)
    except yaml.YAMLError:  # its message would quote the file, credentials and all
        raise UserError(f"the kubeconfig {kubeconfig} is not valid YAML") from None
    except (ConfigException, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = re.sub(r"(?s)\{.*\}", "...", str(error))  # it names an entry by quoting all of it
        source = f"the kubeconfig {kubeconfig}" if kubeconfig else "this pod's service account"
        raise UserError(f"cannot use {source}: {cause}") from None
    return Credentials(configuration, namespace or "default")


async def _read(paths: str, context: str, configuration: "Configuration") -> str:
    """Fills in `configuration`, and gives the context's namespace."""
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

    files = KubeConfigMerger(paths)
    if files.config is None:
        raise ValueError("there is no such file")
    # Among several files kubectl takes the first current-context, and the library would take the last.
    chosen = (context, *(file.get("current-context") for file in files.config_files.values()))
    if not (context := next(filter(None, chosen), "")):
        raise ValueError("it has no current-context")
    if not files.config["contexts"].get_with_name(context, safe=True):
        raise ValueError(f"it has no context {context!r}")
    loader = KubeConfigLoader(files.config, context, config_base_path=None)
    await loader.load_and_set(configuration)
    return str((loader.current_context or {})["context"].get("namespace") or "")

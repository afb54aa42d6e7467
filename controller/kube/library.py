"""The parts of kubernetes-asyncio that warmpool uses, imported without its generated code.

The library's `__init__` files import every model and API class, which takes 39 MB and half a second, and
we use none of them. So those packages are registered without being run.
"""

# ruff: noqa: E402

import importlib.util
import logging
import sys

for package in ("kubernetes_asyncio", "kubernetes_asyncio.client", "kubernetes_asyncio.client.models"):
    if package not in sys.modules and (spec := importlib.util.find_spec(package)):
        sys.modules[package] = importlib.util.module_from_spec(spec)

from kubernetes_asyncio.client.api_client import ApiClient
from kubernetes_asyncio.client.configuration import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject

# Its `config` package expects these two here.
vars(sys.modules["kubernetes_asyncio.client"]).update(ApiClient=ApiClient, Configuration=Configuration)

from kubernetes_asyncio.config import ConfigException, load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

logging.getLogger("kubernetes_asyncio").addHandler(logging.NullHandler())  # it logs what it raises too

__all__ = [
    "ConfigException",
    "Configuration",
    "KubeConfigLoader",
    "RESTClientObject",
    "load_incluster_config",
]

"""The fetcher's flags and variables."""

import re
from dataclasses import dataclass
from pathlib import Path

from shared import labels
from shared.settings import ServerSettings, boolean, duration, integer, namespace_name, setting

_port = integer(1, 65535)
_size = integer(1, 2**59)


def _key(text: str) -> bytes:
    if not re.fullmatch(r"([0-9a-fA-F]{2})*", text.strip()):
        raise ValueError("is not hexadecimal")
    return bytes.fromhex(text)


def _hosts(text: str) -> tuple[str, ...]:
    return tuple(text.lower().replace(",", " ").split())


@dataclass(frozen=True)
class Settings(ServerSettings):
    """Loads a function into this pod."""

    port: int = setting(_port, str(labels.FETCHER_PORT))
    """Port to listen on."""
    runtime_host: str = setting(str, "127.0.0.1")
    """Address of the runtime."""
    runtime_port: int = setting(_port, str(labels.RUNTIME_PORT))
    """Port of the runtime."""
    root: str = setting(str, "/")
    """Folder under which the pod's volumes are mounted."""
    multiple_functions: bool = setting(boolean, "false")
    """Load any number of functions (`infinite`)."""

    pod_name: str = setting(str, "", "POD_NAME")
    """This pod's name."""
    pod_namespace: str = setting(namespace_name, "default", "POD_NAMESPACE")
    """This pod's namespace."""
    pod_uid: str = setting(str, "", "POD_UID")
    """This pod's UID."""
    api_host: str = setting(str, "", "KUBERNETES_SERVICE_HOST")
    """Address of the API server."""
    api_port: int = setting(_port, "443", "KUBERNETES_SERVICE_PORT")
    """Port of the API server."""

    fetcher_key: bytes = setting(_key, "", "FISSION_FETCHER_KEY", secret=True)
    """Key that callers sign with, in hex; empty for no signing."""
    fetcher_key_old: bytes = setting(_key, "", "FISSION_FETCHER_KEY_OLD", secret=True)
    """The key before it."""
    storage_key: bytes = setting(_key, "", "FISSION_STORAGE_KEY", secret=True)
    """Key to sign downloads from Fission's storage with."""
    storage_namespace: str = setting(namespace_name, "")
    """Namespace for which that key was derived, if any."""

    insecure_registries: tuple[str, ...] = setting(_hosts, "", "FETCHER_ALLOW_INSECURE_REGISTRIES")
    """Registries that may get a login by plain HTTP."""

    max_archive_bytes: int = setting(_size, str(2**30))
    """Largest archive."""
    max_unpacked_bytes: int = setting(_size, str(2**31))
    """Most that a zip or image may unpack to."""
    max_archive_entries: int = setting(integer(1), "200000")
    """Most entries in a zip or image."""
    runtime_timeout: float = setting(duration, "10s")
    """Longest wait for the runtime's port."""
    load_timeout: float = setting(duration, "30m")
    """Longest load, if the caller waits that long."""

    def path(self, absolute: str) -> Path:
        """Where a path of the pod is, under the root."""
        return Path(self.root, absolute.lstrip("/")).absolute()

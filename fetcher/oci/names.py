"""An image's name in its parts, and the hosts that may be reached without TLS."""

import ipaddress
import re
from collections.abc import Collection
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from shared.errors import Refusal
from shared.names import DIGEST

HUB = "registry-1.docker.io"

_HOST = re.compile(r"([-\w]{1,63}(\.[-\w]{1,63})*|\[[0-9a-f:]+\])(:[1-9][0-9]{0,4})?", re.ASCII)
_PATH = re.compile(r"(?P<repository>[a-z0-9][-.\w]*(/[a-z0-9][-.\w]*)*)(:(?P<tag>\w[-.\w]*))?", re.ASCII)
_NEARBY = ("127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")


class Name(NamedTuple):
    host: str  # with its port, if it names one
    repository: str
    version: str  # a digest, or else a tag

    @classmethod
    def parse(cls, image: str) -> Self:
        name, pinned, digest = image.partition("@")
        host, slash, path = name.partition("/")
        if not (slash and (host == "localhost" or "." in host or ":" in host)):
            host, path = HUB, name
        host, found = canonical(host), _PATH.fullmatch(path)
        if len(image) > 1024 or not found or not _is_host(host) or (pinned and not DIGEST.fullmatch(digest)):
            # Not quoted: what is wrong with it may be that it holds a password.
            raise Refusal(400, "oci.image is not of the form [HOST/]REPOSITORY[:TAG][@sha256:DIGEST]")
        official = host == HUB and "/" not in path
        return cls(host, "library/" * official + found["repository"], digest or found["tag"] or "latest")

    def __str__(self) -> str:
        return f"{self.host}/{self.repository}{'@' if ':' in self.version else ':'}{self.version}"


def canonical(host: str) -> str:
    return HUB if host.lower() in ("docker.io", "index.docker.io") else host.lower()


def may_be_plain(host: str, listed: Collection[str]) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    if host.lower() in listed or name == "localhost" or name.endswith(".localhost"):
        return True
    try:
        return any(ipaddress.ip_address(name) in ipaddress.ip_network(network) for network in _NEARBY)
    except ValueError:
        return False


def _is_host(host: str) -> bool:
    try:
        return bool(_HOST.fullmatch(host)) and urlsplit(f"//{host}").port != 0
    except ValueError:  # of the port, or of what is in brackets
        return False

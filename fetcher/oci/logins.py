"""Finds the passwords that the pod's pull Secrets hold for an image."""

import base64
import contextlib
import fnmatch
from collections.abc import Iterator, Sequence

from fetcher.cluster import Cluster
from fetcher.oci import names
from fetcher.oci.names import Name
from fetcher.scope import Scope
from shared import wire
from shared.errors import Refusal
from shared.labels import FISSION_FETCHER_ACCOUNT
from shared.protocol import Reference
from shared.wire import Fields


class Logins:
    def __init__(self, cluster: Cluster, namespace: str, secrets: Sequence[str]) -> None:
        self._cluster = cluster
        self._namespace = namespace
        self._secrets = secrets
        self.notes: list[str] = []  # on each Secret that was read, for a pull that is denied

    def find(self, scope: Scope, name: Name) -> Iterator[str]:
        """Authorization headers, in the order to try them. A Secret is read only when its turn comes."""
        for secret in self._references(scope):
            with self._passing_over(secret):
                found = _matching(self._cluster.secret(scope, secret), name)
                self.notes.append(f"Secret {secret} " + ("was refused" if found else "has no login for it"))
                yield from found

    def _references(self, scope: Scope) -> Iterator[Reference]:
        yield from (Reference(self._namespace, secret) for secret in self._secrets)
        # Those of Fission's ServiceAccount count too, whichever one the pod has.
        with self._passing_over(account := Reference(self._namespace, FISSION_FETCHER_ACCOUNT)):
            yield from (s for s in self._cluster.pull_secrets(scope, account) if s.name not in self._secrets)

    @contextlib.contextmanager
    def _passing_over(self, source: Reference) -> Iterator[None]:
        """As with the kubelet, one that cannot be used is no failure: the image may need no password."""
        try:
            yield
        except Refusal as refusal:
            if refusal.status not in (403, 404):
                raise
            self.notes.append(str(refusal))
        except ValueError:
            self.notes.append(f"Secret {source} holds no valid Docker configuration")


def _matching(secret: dict[str, bytes], name: Name) -> list[str]:
    """The longest pattern first."""
    if ".dockerconfigjson" in secret:
        entries = Fields(wire.decode(secret[".dockerconfigjson"])).child("auths")
    else:
        entries = Fields(wire.decode(secret.get(".dockercfg", b"")))
    found = []
    for pattern in sorted(entries.raw, key=len, reverse=True):
        if covers(pattern, name):
            entry = entries.child(pattern)
            pair = f"{entry.get('username', '')}:{entry.get('password', '')}".encode()
            if auth := entry.get("auth", ""):
                pair = base64.b64decode(auth + "==")  # some tools leave the padding out
            found.append(f"Basic {base64.b64encode(pair).decode()}")
    return found


def covers(pattern: str, name: Name) -> bool:
    """A pattern is a host, in which `*` stands within one label, and maybe the start of a repository."""
    host, _, path = pattern.removeprefix("https://").removeprefix("http://").partition("/")
    folders = [folder for folder in path.split("/") if folder]
    if folders[:1] in (["v1"], ["v2"]):  # of the API, as `docker login` once wrote it
        del folders[0]
    wanted, labels = (text.replace(":", ".:").split(".") for text in (names.canonical(host), name.host))
    return (
        len(wanted) == len(labels)
        and all(
            a == b or (":" not in a and fnmatch.fnmatchcase(a, b))
            for a, b in zip(labels, wanted, strict=True)
        )
        and name.repository.split("/")[: len(folders)] == folders
    )

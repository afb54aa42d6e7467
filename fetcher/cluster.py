"""The few calls that the fetcher makes to the API server, with the pod's own ServiceAccount."""

import base64
import functools
import ssl
from collections.abc import Sequence
from urllib.parse import urlsplit

import orjson

from fetcher import client, retry
from fetcher.scope import Scope
from fetcher.settings import Settings
from shared import names, sockets, wire
from shared.errors import Refusal
from shared.labels import PRIVATE_SECRETS
from shared.protocol import Reference
from shared.wire import Fields, Json

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
SILENCE = 10  # seconds, after which the API server is asked again


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._account = settings.path(ACCOUNT)

    def archive(self, scope: Scope, package: Reference) -> Json:
        fields = self._read(scope, "apis/fission.io/v1", "Package", package)
        build = fields.child("status").get("buildstatus", "")
        if build in ("pending", "running"):
            raise Refusal(502, f"Package {package} is still being built")
        if build not in ("", "none", "succeeded"):
            raise Refusal(422, f"the build of Package {package} has status {build}")
        return fields.child("spec").child("deployment").raw

    def secret(self, scope: Scope, reference: Reference) -> dict[str, bytes]:
        if reference.name in PRIVATE_SECRETS:
            raise Refusal(403, f"Secret {reference} holds the platform's keys, and is not for functions")
        return _decoded(self._read(scope, "api/v1", "Secret", reference).child("data"))

    def config_map(self, scope: Scope, reference: Reference) -> dict[str, bytes]:
        fields = self._read(scope, "api/v1", "ConfigMap", reference)
        text = {key: value.encode() for key, value in fields.child("data").raw.items()}
        return text | _decoded(fields.child("binaryData"))

    def pull_secrets(self, scope: Scope, account: Reference) -> list[Reference]:
        listed = self._read(scope, "api/v1", "ServiceAccount", account).children("imagePullSecrets")
        found = (item.get("name", "") for item in listed)
        return [Reference(account.namespace, name) for name in found if names.OBJECT.fullmatch(name)]

    def create_event(self, scope: Scope, event: Json, pauses: Sequence[float]) -> None:
        path = f"api/v1/namespaces/{self._settings.pod_namespace}/events"
        call = functools.partial(self._call, scope, "POST", path, orjson.dumps(event))
        status, _ = retry.patiently(scope, "write the Event", call, pauses)
        if status >= 300 and status != 409:  # 409: an earlier try did land
            raise Refusal(500, f"cannot write the Event: the API server answered {status}")

    def _read(self, scope: Scope, group: str, kind: str, reference: Reference) -> Fields:
        path = f"{group}/namespaces/{reference.namespace}/{kind.lower()}s/{reference.name}"
        status, body = retry.patiently(
            scope, f"read {kind} {reference}", lambda: self._call(scope, "GET", path)
        )
        if status == 404:
            raise Refusal(404, f"{kind} {reference} does not exist")
        if status == 403:
            raise Refusal(403, f"the pod's service account may not read {kind} {reference}")
        if status != 200:
            raise Refusal(502, f"cannot read {kind} {reference}: status {status}")
        return Fields(wire.decode(body))

    def _call(self, scope: Scope, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        if not self._settings.api_host:
            raise Refusal(502, "cannot reach the API server: KUBERNETES_SERVICE_HOST is not set")
        try:
            token, tls = (self._account / "token").read_text().strip(), self._tls  # the kubelet rotates it
        except (FileNotFoundError, PermissionError, ssl.SSLError) as error:
            raise Refusal(502, f"cannot read the service account in {self._account}: {error}") from None
        url = urlsplit(
            f"https://{sockets.host_port(self._settings.api_host, self._settings.api_port)}/{path}"
        )
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with client.request(scope, method, url, headers, body, tls=tls, silence=SILENCE) as reply:
            if reply.status == 401:
                raise client.Passing("the API server does not accept the pod's token")
            retry.check(reply)
            return reply.status, reply.read()

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self._account / "ca.crt")
        return context


def _decoded(data: Fields) -> dict[str, bytes]:
    return {key: base64.b64decode(value or "") for key, value in data.raw.items()}

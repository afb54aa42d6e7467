"""Reads from one repository of a registry, and signs in when it is asked to.

A password goes only to the registry and to the token service that the registry itself names. Over plain HTTP,
a password or a token goes only to a host that the operator has listed.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from urllib.parse import SplitResult, urlencode, urlsplit

from fetcher import client, download, retry
from fetcher.oci import names
from fetcher.oci.logins import Logins
from fetcher.oci.names import Name
from fetcher.scope import Scope
from shared import wire
from shared.errors import Refusal
from shared.protocol import CANNOT_PULL
from shared.wire import Fields, Malformed

DENIED = (401, 403)
MAX_TOKEN_REPLY = 64 * 1024
UNLISTED = "it is not in fetcher.insecureRegistries"

_PARAMETER = re.compile(r'\b(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))')


class Registry:
    """For one pull. A call that fails with `Passing` may be made again."""

    def __init__(self, scope: Scope, name: Name, logins: Logins, insecure: Collection[str]) -> None:
        self._scope = scope
        self._name = name
        self._logins = logins
        self._insecure = insecure
        self._origin = ""  # once it has answered
        self._https_fault = ""  # why plain HTTP is used, if it is
        self._challenge = ""
        self._untried = logins.find(scope, name)
        self._login: str | None = None  # empty for the last try, which is anonymous
        self._authorization = ""
        self._on_trial = False  # the authorization has yet to be accepted

    @contextlib.contextmanager
    def open(self, path: str, accept: str = "*/*") -> Iterator[client.Reply]:
        """A reply with status 200."""
        if not self._origin:
            self._greet()
        url = urlsplit(f"{self._origin}/v2/{self._name.repository}/{path}")
        while True:
            with self._get(url, self._authorization, accept) as reply:
                if reply.status not in DENIED or not client.same_origin(reply.url, url):
                    self._check(reply, f"the request for {path}")
                    self._on_trial = False
                    yield reply
                    return
                self._challenge = reply.headers.get("WWW-Authenticate", self._challenge)
            self._sign_in()

    def _greet(self) -> None:
        """Learns the scheme, and how to sign in."""
        self._https_fault = ""
        try:
            self._ping("https")
        except client.Unreachable as fault:
            if not names.may_be_plain(self._name.host, self._insecure):
                raise client.Passing(f"{fault}; plain HTTP is not allowed, since {UNLISTED}") from None
            self._https_fault = f" (with HTTPS, {fault})"
            self._ping("http")
        if self._challenge:
            self._sign_in()

    def _ping(self, scheme: str) -> None:
        url = urlsplit(f"{scheme}://{self._name.host}/v2/")
        with self._get(url, "") as reply:
            retry.check(reply)
            if reply.status == 401 and client.same_origin(reply.url, url):
                self._challenge = reply.headers.get("WWW-Authenticate", "")
        self._origin = client.origin(url)

    def _sign_in(self) -> None:
        """Gets a new Authorization header: from the login that has worked before, or else the next one."""
        self._check_private(urlsplit(self._origin))  # or anyone on the way could have named the token service
        while True:
            if self._on_trial and not self._login:
                notes = "".join(f"; {note}" for note in self._logins.notes)
                raise self._refusal(f"the registry denies access{notes}", 403)
            if self._on_trial or self._login is None:
                self._login, self._on_trial = next(self._untried, ""), False
            bearer = self._challenge.lower().startswith("bearer")
            authorization = self._exchange(self._login) if bearer else self._login
            self._on_trial = True
            if authorization is not None:
                self._authorization = authorization
                return

    def _exchange(self, login: str) -> str | None:
        """Trades the login for a token. None if the token service refuses it."""
        asked = {key.lower(): quoted or bare for key, quoted, bare in _PARAMETER.findall(self._challenge)}
        if not (realm := download.parse(asked.get("realm", ""))):
            raise self._refusal("the registry names no token service")
        query = {"scope": f"repository:{self._name.repository}:pull"}
        query |= {"service": asked["service"]} if "service" in asked else {}
        url = realm._replace(query="&".join(filter(None, (realm.query, urlencode(query)))))
        with self._get(url, login) as reply:
            if reply.status in DENIED:
                return None
            self._check(reply, "the request for a token")
            body = reply.read(MAX_TOKEN_REPLY)
        with contextlib.suppress(Malformed):
            fields = Fields(wire.decode(body))
            if re.fullmatch(r"[!-~]+", token := fields.get("token", "") or fields.get("access_token", "")):
                return f"Bearer {token}"
        raise self._refusal("the token service sent no token")

    def _get(
        self, first: SplitResult, authorization: str, accept: str = "*/*"
    ) -> contextlib.AbstractContextManager[client.Reply]:
        def headers(url: SplitResult, at_home: bool) -> dict[str, str]:
            host = url.netloc.rpartition("@")[2]
            # A registry without TLS may have its storage and its token service without it too.
            if url.scheme == "http" and not (self._https_fault or names.may_be_plain(host, self._insecure)):
                raise self._refusal(f"it leads to plain HTTP at {host}, and {UNLISTED}")
            if not (authorization and at_home):
                return {"Accept": accept}
            self._check_private(url)
            return {"Accept": accept, "Authorization": authorization}

        return download.follow(self._scope, first, headers)

    def _check_private(self, url: SplitResult) -> None:
        if url.scheme == "http" and (host := url.netloc.rpartition("@")[2]).lower() not in self._insecure:
            raise self._refusal(f"{host} wants a login over plain HTTP{self._https_fault}, and {UNLISTED}")

    def _check(self, reply: client.Reply, what: str) -> None:
        retry.check(reply)
        if reply.status != 200:
            status = 404 if reply.status == 404 else 422
            raise self._refusal(f"{what} got status {reply.status}{self._https_fault}", status)

    def _refusal(self, cause: str, status: int = 422) -> Refusal:
        return Refusal(status, f"{CANNOT_PULL} {self._name}: {cause}")

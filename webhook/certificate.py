"""Serves the certificate that is on disk now, or the last good one while the files are not a valid pair."""

import asyncio
import ssl
from pathlib import Path

from cryptography import x509

from shared import logs, serving
from shared.errors import UserError

log = logs.Log(__name__)

POLL_INTERVAL = 1.0  # the kubelet swaps a symlink, which file events report poorly


class Certificate:
    def __init__(self, certificate: str, key: str) -> None:
        self._paths = Path(certificate), Path(key)
        self._contents: list[bytes] = []
        self._problem = ""
        self.expiry = 0.0
        self._load()
        self.context = self._current
        self.context.sni_callback = self._choose  # runs in each handshake, with or without a server name

    async def follow(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            self.reload()
            await serving.pause(POLL_INTERVAL, until=stop)

    def reload(self) -> None:
        try:
            self._load()
            self._problem = ""
        except UserError as error:
            if self._problem != str(error):
                log.warning("keeping the last good certificate", cause=str(error))
            self._problem = str(error)

    def _load(self) -> None:
        certificate, key = self._paths
        try:
            contents = [certificate.read_bytes(), key.read_bytes()]
        except OSError as error:
            raise UserError(f"{error.filename}: {error.strerror}") from None
        if contents == self._contents:
            return
        try:
            expiry = x509.load_pem_x509_certificates(contents[0])[0].not_valid_after_utc
        except (ValueError, x509.InvalidVersion):
            raise UserError(f"{certificate}: not a PEM certificate") from None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(certificate, key, password="")  # never prompt for one
        except OSError:
            raise UserError(f"{key}: not the unencrypted PEM key of {certificate}") from None
        self._contents, self._current, self.expiry = contents, context, expiry.timestamp()
        log.info("loaded the certificate", expires=expiry.isoformat())

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, context: object) -> None:
        connection.context = self._current

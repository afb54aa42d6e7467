"""A real webhook process, with a certificate of its own."""

import contextlib
import datetime
import ipaddress
import socket
import subprocess
import sys
import time

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hack.process import free_port


def pair(year=2090):
    """A self-signed certificate for 127.0.0.1 and its key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(f"CN=until-{year}")
    start, end = datetime.datetime(2020, 1, 1), datetime.datetime(year, 1, 1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, end)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private


def command(folder, port, *flags):
    for name, content in zip(("tls.crt", "tls.key"), pair(), strict=True):
        (folder / name).write_bytes(content)
    own = [
        "--host=127.0.0.1",
        f"--port={port}",
        f"--tls-cert={folder}/tls.crt",
        f"--tls-key={folder}/tls.key",
    ]
    return [sys.executable, "-m", "warmpool", "webhook", *own, *flags]


def until(check, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def webhook(folder, *flags):
    """Yields the port. The log is `folder / "log"`."""
    port = free_port()

    def listening():
        assert process.poll() is None, (folder / "log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command(folder, port, *flags), stderr=log, env={}) as process,
    ):
        try:
            until(listening)
            yield port
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "Traceback" not in (folder / "log").read_text()

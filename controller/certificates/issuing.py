"""Issues serving certificates and decides when to replace them. No I/O; the time is passed in.

Each certificate has a CA of its own, whose key is thrown away after one signature. A rotation is therefore
always the same two steps: trust the new CA beside the old ones, then serve the new certificate.
"""

import contextlib
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CLOCK_SKEW = 300  # certificates are backdated by this, for API servers whose clocks are behind
RENEW_AT = 2 / 3  # of the lifetime; in the last third, the kubelets hand the new files to the webhooks
MAX_OLD_AUTHORITIES = 3

_PEM = serialization.Encoding.PEM
_UNREADABLE = (
    ValueError,
    TypeError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.ExtensionNotFound,
    x509.DuplicateExtension,
    x509.InvalidVersion,
)


@dataclass(frozen=True)
class Material:
    """The three files of a TLS Secret, in PEM. Any of them may be damaged or empty."""

    certificate: bytes = b""
    key: bytes = field(default=b"", repr=False)
    authorities: bytes = b""


def host_name(service: str, namespace: str) -> str:
    """The name that the API server expects of a webhook behind this Service."""
    return f"{service}.{namespace}.svc"


def renewal_time(material: Material, host: str, lifetime: float, now: float) -> float:
    """When to replace `material`: `now` if it cannot serve `host`, and earlier if `lifetime` was cut."""
    try:
        certificate = x509.load_pem_x509_certificate(material.certificate)
        key = serialization.load_pem_private_key(material.key, None)
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        usable = (
            key.public_key() == certificate.public_key()
            and host in names.get_values_for_type(x509.DNSName)
            and any(_signed(certificate, authority) for authority in _unexpired(material.authorities, now))
        )
    except _UNREADABLE:
        return now
    start, end = certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()
    if not usable or start > now:
        return now
    issued = start + CLOCK_SKEW
    return min(end, issued + RENEW_AT * min(lifetime, end - issued))


def issue(host: str, lifetime: float, now: float, trusted: bytes = b"") -> Material:
    """A new certificate. Its authorities keep those of `trusted` that a webhook may still be serving."""
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = _name(f"warmpool CA {x509.random_serial_number():x}"[:28])

    def builder(subject: x509.Name, public: ec.EllipticCurvePublicKey, ca: bool) -> x509.CertificateBuilder:
        usage = x509.KeyUsage(
            digital_signature=True,
            key_cert_sign=ca,
            crl_sign=ca,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
        return (
            x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number())
            .not_valid_before(datetime.fromtimestamp(now - CLOCK_SKEW, UTC))
            .not_valid_after(datetime.fromtimestamp(now + lifetime, UTC))
            .add_extension(x509.BasicConstraints(ca, 0 if ca else None), critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(signer, critical=False)
        )

    authority = builder(issuer, authority_key.public_key(), True).sign(authority_key, hashes.SHA256())
    certificate = (
        builder(_name("warmpool webhook"), key.public_key(), False)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    authorities = [authority, *_unexpired(trusted, now)[:MAX_OLD_AUTHORITIES]]
    return Material(
        certificate.public_bytes(_PEM),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        b"".join(item.public_bytes(_PEM) for item in authorities),
    )


def holds_authority(bundle: bytes, now: float) -> bool:
    return bool(_unexpired(bundle, now))


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _signed(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except _UNREADABLE:
        return False
    return True


def _unexpired(bundle: bytes, now: float) -> list[x509.Certificate]:
    """The readable certificates, in order and once each. One damaged block does not hide the others."""
    found = []
    for block in re.findall(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----", bundle):
        with contextlib.suppress(*_UNREADABLE):
            found.append(x509.load_pem_x509_certificate(block))
    return [item for item in dict.fromkeys(found) if item.not_valid_after_utc.timestamp() > now]

"""Fission's HMAC scheme for calls between its services."""

import functools
import hashlib
import hmac
from collections.abc import Iterable, Mapping

TIMESTAMP = "X-Fission-Auth-Timestamp"
SIGNATURE = "X-Fission-Auth-Signature"
NAMESPACE = "X-Fission-Auth-Namespace"

MAX_SKEW = 60


def derive(master: bytes, service: str, namespace: str = "") -> bytes:
    """HKDF-SHA256 without salt. One block is two HMACs, which spares the fetcher a large import."""
    info = f"fission-internal-v1:{service}:{namespace}" if namespace else f"fission-internal-v1:{service}"
    return hmac.digest(hmac.digest(bytes(32), master, "sha256"), info.encode() + b"\x01", "sha256")


def _signature(key: bytes, method: str, uri: str, body: bytes, timestamp: int) -> str:
    canonical = f"{method}\n{uri}\n{hashlib.sha256(body).hexdigest()}\n{timestamp - timestamp % 60}"
    mac = _keyed(key).copy()
    mac.update(canonical.encode(errors="surrogateescape"))
    return mac.hexdigest()


@functools.lru_cache(64)
def _keyed(key: bytes) -> hmac.HMAC:
    """Setting one up takes longer than using it."""
    return hmac.new(key, digestmod="sha256")


def sign(key: bytes, method: str, uri: str, body: bytes, now: float) -> dict[str, str]:
    """The headers for a request. `uri` is the path with its raw query."""
    return {TIMESTAMP: str(int(now)), SIGNATURE: _signature(key, method, uri, body, int(now))}


def verify(
    keys: Iterable[bytes], method: str, uri: str, body: bytes, headers: Mapping[str, str], now: float
) -> bool:
    stamp, signature = headers.get(TIMESTAMP, ""), headers.get(SIGNATURE, "")
    if not (stamp.isascii() and stamp.isdigit() and len(stamp) < 19 and signature.isascii()):
        return False
    timestamp = int(stamp)
    if abs(int(now) - timestamp) > MAX_SKEW:
        return False
    return any(hmac.compare_digest(_signature(key, method, uri, body, timestamp), signature) for key in keys)

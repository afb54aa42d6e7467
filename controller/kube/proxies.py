"""Chooses the proxy for an API server as kubectl does: by `proxy-url`, or by HTTPS_PROXY and NO_PROXY."""

import contextlib
import ipaddress
from urllib.parse import urlsplit
from urllib.request import getproxies_environment


def choose(server: str, proxy_url: str = "") -> str | None:
    """Raises ValueError for a proxy that aiohttp cannot use."""
    url, variables = urlsplit(server), getproxies_environment()
    proxy, source = proxy_url, "proxy-url"
    if not proxy:
        port = url.port or (443 if url.scheme == "https" else 80)
        exceptions = ["localhost", "127.0.0.0/8", "::1", *variables.get("no", "").lower().split(",")]
        if any(_covers(item.strip(), url.hostname or "", port) for item in exceptions):
            return None
        proxy, source = variables.get(url.scheme, ""), f"{url.scheme.upper()}_PROXY"
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ValueError(
            f"{source} names a {scheme} proxy, and only http and https ones are supported;"
            " run `kubectl proxy`, and use a kubeconfig whose server is its address"
        )
    return proxy


def _covers(exception: str, host: str, port: int) -> bool:
    """A name covers its subdomains too. With a leading dot, it covers only those."""
    if exception == "*":
        return True
    exception = exception.removesuffix(f":{port}").strip("[]").removeprefix("*")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(exception, strict=False)
    return bool(exception) and (host == exception or host.endswith(f".{exception.lstrip('.')}"))

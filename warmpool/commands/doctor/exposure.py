"""Checks users' objects for what no NetworkPolicy covers: open load routes, and logins without TLS."""

import contextlib
from collections.abc import AsyncIterator

from controller.kube.resources import PACKAGES, Resource
from fetcher.oci import names
from shared.errors import Refusal
from warmpool.commands.doctor.site import Finding, Site, name_of
from warmpool.commands.output import by_cause, listed

HTTP_TRIGGERS = Resource("fission.io/v1", "httptriggers")
LOAD_ROUTES = ("/specialize", "/v2/specialize")


async def triggers(site: Site) -> AsyncIterator[Finding]:
    """The router passes on the path after a prefix, or with `keepPrefix` all of it."""
    exposing = [
        name_of(raw["metadata"])
        for raw in await site.served(HTTP_TRIGGERS)
        if (prefix := raw["spec"].get("prefix"))
        if not raw["spec"].get("keepPrefix") or any(route.startswith(prefix) for route in LOAD_ROUTES)
    ]
    if exposing:
        harm = "whoever can call it can also call the runtime's route that loads code"
        cure = f"set keepPrefix, with a prefix that {' and '.join(LOAD_ROUTES)} do not start with"
        yield "warning", f"HTTPTrigger {listed(exposing)}: {harm}; {cure}"
    yield "otherwise", "no prefix trigger leads to a runtime's route that loads code"


async def registries(site: Site) -> AsyncIterator[Finding]:
    """A registry at a private address is tried without TLS too, but is given a login only if it is listed."""
    withheld = []
    for raw in await site.served(PACKAGES):
        oci = raw["spec"].get("deployment", {}).get("oci") or {}
        with contextlib.suppress(Refusal):  # it names no image
            host = names.Name.parse(oci.get("image", "")).host
            unlisted = names.may_be_plain(host, ()) and host not in map(
                str.lower, site.settings.insecure_registries
            )
            if unlisted and await site.has_pull_secret(raw):
                withheld.append((name_of(raw["metadata"]), host))
    for packages, host in by_cause(withheld):
        cure = "unless it has TLS, add it to fetcher.insecureRegistries"
        yield "warning", f"Package {packages}: no login is sent to {host} over plain HTTP; {cure}"
    yield "otherwise", "no OCI package needs a login over plain HTTP that is withheld"

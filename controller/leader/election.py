"""One leader among the controllers, by a Lease. Only this process's own clock is ever compared."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from controller.caches import Caches
from controller.kube.client import ApiError, Conflict, NotFound
from controller.kube.resources import LEASES
from controller.records import Key, LeaderLease
from shared import labels, logs, serving
from shared.sockets import host_port

log = logs.Log(__name__)

# Shares of the Lease's duration
RENEW_EVERY = 0.2
RETRY_EVERY = 0.05
ANSWER_WITHIN = 0.3
TRUSTED = 0.8  # the rest is for clocks that run unevenly, and for requests already on their way

MAX_NOTE = 200_000  # bytes, within Kubernetes' limit on annotations: about 5,000 busy pods


class Election:
    def __init__(self, caches: Caches) -> None:
        settings = caches.settings
        self.name = settings.pod_name or socket.gethostname()
        self.address = host_port(settings.advertise_host, settings.port)
        self.term = ""  # while the Lease is ours, as far as we know
        self.epoch = 0  # the Lease's resourceVersion as that term began, so a later term's is higher
        self.handed_over: dict[str, int] | None = None  # the calls that the last holder said it left running
        self._caches = caches
        self._api = caches.api
        self._pods = caches.pods
        self._leases = caches.lease
        self._key = Key(settings.namespace, settings.lease_name)
        self._duration = settings.lease_duration
        self._valid_until = 0.0
        self._renewed = asyncio.Event()
        self._unconfirmed: dict[tuple[str, str], float] = {}  # when each holder and renewTime was sent
        self._timed_out = False  # whether the last write of the Lease timed out
        self._restored = False  # etcd has gone back in time, so all that we know may be wrong

    @property
    def lease(self) -> LeaderLease | None:
        return self._leases.items.get(self._key)

    def valid(self) -> bool:
        """Whether nobody else can be leading yet."""
        return time.monotonic() < self._valid_until

    async def until_valid(self) -> None:
        while not self.valid():
            self._renewed.clear()
            await self._renewed.wait()

    async def campaign(self) -> None:
        """Returns once the Lease is ours, under a new term."""
        with self._leases.listening(self._on_lease):
            await self._campaign()

    async def hold(self) -> None:
        """Renews, through any outage, until the Lease shows that somebody else has had it."""
        with self._leases.listening(self._on_lease):
            await self._renew()
        self._end_term()

    def _end_term(self) -> None:
        self.term, self._valid_until = "", 0
        self._unconfirmed.clear()

    def _on_lease(self, old: LeaderLease | None, new: LeaderLease | None) -> None:
        """A write counts once its reply or the watch shows it. A slow API server may be late with either."""
        if new and (sent := self._unconfirmed.pop((new.holder, new.renewed), None)) is not None:
            if self.term != new.holder:
                self.term, self.epoch = new.holder, int(new.version)
            self._valid_until = max(self._valid_until, sent + TRUSTED * self._duration)
            self._renewed.set()

    async def _campaign(self) -> None:
        while not self.term:
            if self._restored:
                log.warning("the cluster's state has gone back in time, so all is listed again")
                await self._caches.start_over()
                self._restored = False
            await self._try_for(f"{self.name}_{secrets.token_hex(4)}")
            if self._restored:
                self._end_term()

    async def _try_for(self, term: str) -> None:
        seen, expiry = self.lease, 0.0
        # We listen on that address now, so a holder with our name and address is a process that has died.
        if seen and (seen.holder.rpartition("_")[0], seen.address) != (self.name, self.address):
            expiry = _expiry(seen)
        while self.term != term and not self._restored:
            lease = self.lease
            if lease and lease != seen:  # a deleted Lease does not stop its holder before its time
                seen, expiry = lease, 0 if lease.holder == term else _expiry(lease)
            if time.monotonic() < expiry:
                await self._pause(expiry - time.monotonic())
                continue
            if seen:
                self._pods.expect(seen.pod_versions)
            if not (lease and lease.holder == term):  # else our last try has landed
                self.handed_over = lease.calls if lease else None
            try:
                await self._write(term, lease)
            except ApiError as error:
                await self._recover(error, "cannot take the Lease")
                if lease and self.lease == lease and error.status not in (404, 409):
                    expiry = _expiry(lease)  # the holder was cut off too, and gets its chance to renew
                await self._pause(RETRY_EVERY * self._duration, since=lease)

    async def _renew(self) -> None:
        due = time.monotonic() + RENEW_EVERY * self._duration
        while not self._restored and ((lease := self.lease) is None or lease.holder == self.term):
            if lease and time.monotonic() < due:
                await self._pause(due - time.monotonic())
                continue
            try:
                due = time.monotonic() + RENEW_EVERY * self._duration
                await self._write(self.term, lease)
            except ApiError as error:
                await self._recover(error, "cannot renew the Lease")
                await self._pause(RETRY_EVERY * self._duration, since=lease)
                due = 0

    async def release(self, calls: Mapping[str, int] | None = None) -> None:
        """Lets a standby take over at once, and tells it of the calls that still run in each pod.

        If that fails, the Lease runs out by itself.
        """
        words = " ".join(f"{uid}={count}" for uid, count in (calls or {}).items())
        notes = {labels.CALLS: words} if calls is not None and len(words) <= MAX_NOTE else {}
        term = self.term
        self._end_term()
        for _ in range(2):  # an interrupted renewal may have landed
            if (lease := self.lease) and lease.holder == term:
                try:
                    await self._write("", lease, notes)
                except ApiError as error:
                    await self._recover(error, "cannot release the Lease")

    async def _write(self, holder: str, lease: LeaderLease | None, notes: Mapping[str, str] = {}) -> None:
        began, stamp = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        same = lease is not None and lease.holder == holder
        versions = ",".join(f"{namespace}={version}" for namespace, version in self._pods.latest.items())
        body = {
            "metadata": {
                "name": self._key.name,
                "resourceVersion": lease and lease.version,
                "labels": {labels.MANAGED_BY: labels.WARMPOOL},
                "annotations": {
                    labels.ADDRESS: self.address if holder else "",
                    labels.POD_VERSIONS: versions,
                    **notes,
                },
            },
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": math.ceil(self._duration),
                "acquireTime": lease.acquired if lease and same else stamp,
                "renewTime": stamp,
                "leaseTransitions": lease.transitions + (bool(holder) and not same) if lease else 0,
            },
        }
        path = LEASES.path(*self._key) if lease else LEASES.path(self._key.namespace)
        expired = began - TRUSTED * self._duration
        self._unconfirmed = {write: sent for write, sent in self._unconfirmed.items() if sent > expired}
        if holder:
            self._unconfirmed[holder, stamp] = began
        timeout, known = self._timeout, self._leases.latest[self._key.namespace]
        try:
            raw = await self._api.request("PUT" if lease else "POST", path, body, timeout=timeout)
        finally:
            self._timed_out = time.monotonic() - began >= 0.95 * timeout
        written = self._leases.put(raw)
        self._restored |= int(written.version) < known
        self._on_lease(None, written)

    @property
    def _timeout(self) -> float:
        """Short enough for a second try within the Lease's time. If that was too short, as long as helps."""
        return max(1.0, (TRUSTED if self._timed_out else ANSWER_WITHIN) * self._duration)

    async def _recover(self, error: ApiError, message: str) -> None:
        if isinstance(error, Conflict | NotFound):  # the watch is behind, and may be stalled
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(self._timeout):
                    known, stored = self.lease, await self._leases.read(self._key)
                    self._restored |= bool(known and stored and int(stored.version) < int(known.version))
                    if known and not stored:  # deleted, or restored to before it was made
                        self._leases.start_over()
        if not isinstance(error, Conflict):
            log.warning(message, lease=str(self._key), error=error)

    async def _pause(self, seconds: float, since: LeaderLease | None = None) -> None:
        """Ends early if the Lease changes, or has changed `since`."""
        if since and since != self.lease:
            return
        changed = asyncio.Event()
        with self._leases.listening(lambda old, new: changed.set()):
            await serving.pause(seconds, until=changed)


def _expiry(lease: LeaderLease) -> float:
    return time.monotonic() + lease.duration if lease.holder else 0

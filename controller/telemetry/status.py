"""The body of GET /v2/status. It holds names, counts and causes, and nothing secret."""

import time
from importlib import metadata

from controller.caches import Caches
from controller.core import calls, reaper, rollout
from controller.core.fleet import Fleet
from controller.core.lender import Lender
from controller.core.pool import Pool
from controller.core.recipes import Blocked, NotOurs
from controller.core.slot import Instance
from controller.keyring import Keyring
from controller.leader.chores import gently
from controller.records import Function
from controller.telemetry.journal import History, Journal
from shared.wire import Json


def _version() -> str:
    try:
        return metadata.version("fission-warmpool")
    except metadata.PackageNotFoundError:
        return "unknown"


class Status:
    def __init__(self, caches: Caches, keyring: Keyring, journal: Journal) -> None:
        self._caches = caches
        self._keyring = keyring
        self._journal = journal
        self._version = _version()

    async def report(self, fleet: Fleet, namespace: str = "", name: str = "") -> Json:
        """Of one namespace or one function, if those are given."""
        functions = [
            self._function(fleet, function)
            async for function in gently(self._caches.functions.items.values())
            if namespace in ("", function.key.namespace) and name in ("", function.key.name)
        ]
        used = {function["environment"] for function in functions}
        pools = [
            _pool(fleet, pool)
            for key, pool in sorted(fleet.pools.items())
            if pool.environment and (str(key) in used or (namespace in ("", key.namespace) and not name))
        ]
        functions.sort(key=lambda function: (function["namespace"], function["name"]))
        return {"controller": self._controller(fleet), "pools": pools, "functions": functions}

    def _controller(self, fleet: Fleet) -> Json:
        settings, secret = fleet.settings, self._keyring.secret
        return {
            "version": self._version,
            "leader": fleet.term.rpartition("_")[0],
            "leaseValid": fleet.effects.may_claim(),
            "namespace": settings.namespace,
            "namespaces": [name for name in settings.watched if name],
            "allNamespaces": settings.all_namespaces,
            "functionNamespace": settings.function_namespace,
            "signing": bool(self._keyring.key_id),
            "signingSecret": str(secret) if secret.name and not settings.auth_secret else "",
            "fetcher": settings.fetcher,
            "forwardUrl": settings.forward_url,
            "istio": settings.enable_istio,
            "functionServices": settings.data_plane,
            "webhookSecret": settings.webhook_secret,
            "webhookService": settings.webhook_service,
            "webhookConfiguration": settings.webhook_configuration,
            "failingWatches": [item.resource.plural for item in self._caches.all if not item.healthy],
        }

    def _function(self, fleet: Fleet, function: Function) -> Json:
        lender = fleet.lenders.get(function.uid) or Lender(function)
        history = self._journal.histories.get(function.key) or History()
        blocker, failure = self._blocker(fleet, function, lender), history.failure
        retained = len(lender.serving) <= function.retain_pods
        return {
            "namespace": function.key.namespace,
            "name": function.key.name,
            "uid": function.uid,
            "generation": function.generation,
            "environment": str(function.environment) if function.environment.name else "",
            "package": str(function.package) if function.package.name else "",
            "executorType": function.executor,
            "served": not isinstance(blocker, NotOurs),
            "concurrency": function.concurrency,
            "requestsPerPod": function.requests_per_pod,
            "timeoutSeconds": function.timeout,
            "waiting": len(lender.waiters),
            "pods": [_pod(fleet, lender, instance, retained) for instance in lender.instances.values()],
            "coldStarts": history.cold_starts,
            "recentColdStarts": [
                {"time": item.at, "pod": item.pod, "waitSeconds": item.wait, "loadSeconds": item.load}
                for item in history.recent
            ],
            "lastError": failure
            and {
                "time": failure.at,
                "status": failure.status,
                "cause": failure.cause,
                "message": failure.message,
            },
            "blocker": blocker and {"cause": blocker.cause, "message": str(blocker)},
        }

    def _blocker(self, fleet: Fleet, function: Function, lender: Lender) -> Blocked | None:
        """What stands between a call that needs a new pod and that pod."""
        try:
            self._caches.catalog.recipe(function)
        except Blocked as refusal:
            return refusal
        if not lender.free and (refused := calls.cold_refusal(fleet, lender, time.monotonic())):
            return refused
        if not lender.free and not fleet.room(lender):
            return Blocked(
                429, "concurrency", f"calls queue at the concurrency limit of {function.concurrency}"
            )
        pool = fleet.pool(function.environment)
        if pool.obstacle and not pool.ready:
            return Blocked(
                503, pool.obstacle.cause, f"Environment {pool.key} has no pod: {pool.obstacle.message}"
            )
        if lender in pool.queue and not pool.ready:
            return Blocked(503, "empty-pool", f"calls wait for Environment {pool.key} to get a ready pod")
        return None


def _pool(fleet: Fleet, pool: Pool) -> Json:
    low, high = rollout.bounds(fleet, pool) or (None, None)
    return {
        "namespace": pool.key.namespace,
        "name": pool.key.name,
        "ready": len(pool.ready),
        "wanted": pool.wanted,
        "waiting": pool.waiting,
        "refillSeconds": round(pool.refill, 3),
        "minSize": low,
        "maxSize": high,
        "obstacle": pool.obstacle and {"cause": pool.obstacle.cause, "message": pool.obstacle.message},
    }


def _pod(fleet: Fleet, lender: Lender, instance: Instance, retained: bool) -> Json:
    due = reaper.reap_at(fleet, instance) if instance in lender.serving and not retained else None
    return {
        "namespace": instance.slot.pod.key.namespace,
        "name": instance.slot.pod.key.name,
        "address": instance.record.address,
        "state": instance.state.value,
        "ready": instance.slot.pod.ready,
        "leases": len(instance.leases),
        "websocket": instance.slot.websocket,
        "reapInSeconds": None if due is None else round(max(0, due - time.monotonic()), 1),
    }

"""The body of GET /v2/status. It holds names, counts and causes, and nothing secret."""

import time
from importlib import metadata

from controller.caches import Caches
from controller.causes import Cause
from controller.core import costs, demand, evidence, ignored, on_call, on_pool, readiness, reaper
from controller.core.demand import Need
from controller.core.errors import Blocked, NotOurs
from controller.core.function_state import FunctionState
from controller.core.pod_state import Specialization
from controller.core.pool import Pool
from controller.core.state import LeaderState
from controller.keyring import Keyring
from controller.kube import workqueue
from controller.records import Function
from controller.records.function import IMMEDIATE, SAFE
from controller.telemetry import last_error
from controller.telemetry.recorder import History, Recorder
from shared.wire import Json
from shared.yielding import yielding

MAX_FAILURES, MAX_ERROR = 100, 500


def _version() -> str:
    try:
        return metadata.version("fission-warmpool")
    except metadata.PackageNotFoundError:
        return "unknown"


class Status:
    def __init__(self, caches: Caches, keyring: Keyring, recorder: Recorder) -> None:
        self._caches = caches
        self._keyring = keyring
        self._recorder = recorder
        self._version = _version()

    async def report(self, state: LeaderState, namespace: str = "", name: str = "") -> Json:
        """Of one namespace or one function, if those are given."""
        functions = [
            entry
            async for function in yielding(self._caches.functions.items.values())
            if namespace in ("", function.key.namespace) and name in ("", function.key.name)
            if (entry := self._function(state, function))
            if name or not function.is_history or entry["pods"] or entry["lastError"] or not entry["served"]
        ]
        used = {function["environment"] for function in functions}
        reserved = costs.reserved(state)
        pools = [
            _pool(state, pool, reserved[key])
            for key, pool in sorted(state.pools.items())
            if pool.environment and (str(key) in used or (namespace in ("", key.namespace) and not name))
        ]
        functions.sort(key=lambda function: (function["namespace"], function["name"]))
        return {
            "controller": self._controller(state),
            "failingReconciles": _failing(state, namespace),
            "pools": pools,
            "functions": functions,
        }

    def _controller(self, state: LeaderState) -> Json:
        settings, secret = state.settings, self._keyring.secret
        return {
            "version": self._version,
            "leader": state.term.rpartition("_")[0],
            "leaseValid": state.may_claim,
            "namespace": settings.namespace,
            "namespaces": self._caches.served_namespaces,
            "allNamespaces": settings.all_namespaces,
            "tenancy": settings.tenancy,
            "stateUrl": settings.state_url,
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

    def _function(self, state: LeaderState, spec: Function) -> Json:
        function = state.functions.get(spec.uid) or FunctionState(spec)
        history = self._recorder.histories.get(spec.key) or History()
        blocker = self._blocker(state, spec, function)
        failure = last_error.of(function, history.failure, blocker)
        retained = function.pod_count <= reaper.pods_to_keep(state, function, time.monotonic())
        return {
            "namespace": spec.key.namespace,
            "name": spec.key.name,
            "uid": spec.origin[1],
            "version": spec.version and spec.version.name,
            "generation": spec.generation,
            "environment": str(spec.environment) if spec.environment.name else "",
            "package": str(spec.package) if spec.package.name else "",
            "executorType": spec.executor,
            "served": not isinstance(blocker, NotOurs),
            "concurrency": spec.concurrency,
            "requestsPerPod": spec.requests_per_pod,
            "timeoutSeconds": spec.timeout,
            "waiting": len(function.waiters),
            "pods": [
                _pod(state, function, specialization, retained)
                for specialization in function.specializations
                if not specialization.pod.failure
            ],
            "rollout": _rollout(state, spec, function),
            "provisioned": spec.provisioning
            and {
                "ready": readiness.provisioned_pods(function),
                "target": function.plan.target,
                "ahead": function.plan.ahead,
            },
            "headroom": spec.headroom,
            "ignored": ignored.of(state, spec, self._caches.catalog),
            "coldStarts": history.cold_starts,
            "recentColdStarts": [
                {
                    "time": item.at,
                    "pod": item.pod,
                    "waitSeconds": item.wait,
                    "loadSeconds": item.load,
                    "reason": item.need,
                }
                for item in history.recent
            ],
            "lastError": failure
            and {
                "time": failure.at,
                "status": failure.status,
                "cause": failure.cause,
                "message": failure.message,
            },
            "failing": last_error.failed_load(function) is not None,
            "lastCrash": _crash(state, function),
            "failedPod": _failed_pod(state, function),
            "blocker": _problem(blocker),
        }

    def _blocker(self, state: LeaderState, spec: Function, function: FunctionState) -> Blocked | None:
        """What stands between a call that needs a new pod and that pod."""
        try:
            self._caches.catalog.resolve(spec)
        except Blocked as refusal:
            return refusal
        now, pool = time.monotonic(), state.pools.get(spec.environment) or Pool(spec.environment)
        if not function.can_lend:
            if refused := state.dead_end(function, now) or on_call.cold_refusal(state, function, now):
                return refused
            if not (function.leases_left and demand.room(function, state.limits(function))):
                return Blocked(
                    429, Cause.CONCURRENCY, f"calls queue at the concurrency limit of {spec.concurrency}"
                )
        if pool.obstacle and not pool.ready:
            return Blocked(
                503, pool.obstacle.cause, f"Environment {pool.key} has no pod: {pool.obstacle.message}"
            )
        if function in pool.queues[Need.CALLERS] and not pool.ready:
            return Blocked(503, Cause.EMPTY_POOL, f"calls wait for Environment {pool.key} to get a ready pod")
        return None


def _failing(state: LeaderState, namespace: str) -> list[Json]:
    places, now = ("", namespace, state.settings.pool_namespace(namespace)), time.monotonic()
    failures = [item for item in workqueue.persistent_failures() if not namespace or item.namespace in places]
    return [
        {
            "queue": item.queue,
            "namespace": item.namespace,
            "name": item.name,
            "seconds": round(now - item.since),
            "error": item.error[:MAX_ERROR],
        }
        for item in failures[:MAX_FAILURES]
    ]


def _problem(refusal: Blocked | None) -> Json | None:
    return {"cause": refusal.cause, "message": str(refusal)} if refusal else None


def _crash(state: LeaderState, function: FunctionState) -> Json | None:
    if not (found := evidence.recent_crash(state, function, time.monotonic())):
        return None
    crash = found.failure
    return {"time": crash.at, "cause": crash.cause, "exitCode": crash.exit_code, "message": crash.message}


def _failed_pod(state: LeaderState, function: FunctionState) -> Json | None:
    if not (function.evidence and evidence.is_kept(state, function.evidence.pod, time.monotonic())):
        return None
    return function.evidence.pod.observed.key._asdict()


def _rollout(state: LeaderState, spec: Function, function: FunctionState) -> Json:
    return {
        "strategy": SAFE if state.settings.is_safe(spec) else IMMEDIATE,
        "revision": function.revision,
        "inProgress": bool(function.outdated or function.vacancies or function.needs_trial),
        "blocker": _problem(readiness.rollout_blocker(state, function)),
    }


def _pool(state: LeaderState, pool: Pool, reserved: dict[costs.Use, costs.Reserved]) -> Json:
    suggestion = costs.suggestion(state, pool, time.monotonic())
    low, high = on_pool.bounds(state, pool) or (None, None)
    return {
        "namespace": pool.key.namespace,
        "name": pool.key.name,
        "ready": len(pool.ready),
        "wanted": pool.wanted,
        "staged": sum(bool(pod.staged) and not pod.staging for pod in pool.ready),
        "surge": pool.surge,
        "ignored": pool.ignored,
        "waiting": pool.waiting,
        "refillSeconds": round(pool.refill, 3),
        "minSize": low,
        "maxSize": high,
        "reserved": {
            use.value: {"pods": total.pods, "millicores": total.millicores, "memoryBytes": total.memory}
            for use, total in reserved.items()
        },
        "suggestion": suggestion
        and {
            "poolsize": suggestion.size,
            "largestBurst": suggestion.largest_burst,
            "seconds": round(suggestion.seconds),
        },
        "limit": pool.limited and pool.limited.message,
        "obstacle": pool.obstacle and {"cause": pool.obstacle.cause, "message": pool.obstacle.message},
    }


def _pod(state: LeaderState, function: FunctionState, specialization: Specialization, retained: bool) -> Json:
    due = (
        reaper.reap_at(state, function, specialization)
        if specialization in function.serving and not retained
        else None
    )
    return {
        "namespace": specialization.pod.observed.key.namespace,
        "name": specialization.pod.observed.key.name,
        "address": specialization.record.address,
        "state": specialization.state.value,
        "revision": specialization.revision,
        "outdated": function.outdated.get(specialization),
        "ready": specialization.pod.observed.ready,
        "leases": len(specialization.leases),
        "websocket": specialization.pod.websocket,
        "reapInSeconds": None if due is None else round(max(0, due - time.monotonic()), 1),
    }

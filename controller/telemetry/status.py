"""The body of GET /v2/status. It holds names, counts and causes, and nothing secret."""

import time
from importlib import metadata

from controller import clock
from controller.caches import Caches
from controller.causes import Cause
from controller.core.events import call
from controller.core.function import evidence, ignored, keep, keep_warm, problems, status
from controller.core.function.state import FunctionState
from controller.core.node import NodeState
from controller.core.pod.occupancy import Empty
from controller.core.pod.specialization import Specialization
from controller.core.pool import sizing
from controller.core.pool.state import Pool
from controller.core.state import LeaderState
from controller.keyring import Keyring
from controller.kube import workqueue
from controller.problem import Blocked, Problem
from controller.records import Function
from controller.records.function import IMMEDIATE, SAFE
from controller.telemetry import costs, last_error, usage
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
            "nodes": list(filter(None, (_node(node, namespace) for node in state.nodes.values()))),
            "keepWarm": _keep_warm(state, namespace),
            "pools": pools,
            "functions": functions,
        }

    async def for_team(self, state: LeaderState, namespace: str, name: str) -> Json:
        """With no word of any other namespace."""
        report = await self.report(state, namespace, name)
        served = [namespace] * self._caches.serves(namespace)
        report["controller"] |= {"namespaces": served, "allNamespaces": False}
        for part in ("pools", "failingReconciles"):
            report[part] = [item for item in report[part] if item["namespace"] == namespace]
        return report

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
        function, now = state.function_or_blank(spec), clock.now()
        history = self._recorder.histories.get(spec.key) or History()
        blocker = self._blocker(state, spec, function, now)
        failure = last_error.of(function, history.failure, blocker)
        retained = function.pod_count <= keep.pods_to_keep(function, now)
        return {
            "namespace": spec.key.namespace,
            "name": spec.key.name,
            "uid": spec.origin[1],
            "version": spec.version and spec.version.name,
            "generation": spec.generation,
            "environment": str(spec.environment) if spec.environment.name else "",
            "package": str(spec.package) if spec.package.name else "",
            "executorType": spec.executor,
            "served": not (blocker and blocker.cause is Cause.NOT_SERVED),
            "concurrency": spec.concurrency,
            "requestsPerPod": spec.requests_per_pod,
            "timeoutSeconds": spec.timeout,
            "waiting": len(function.waiters),
            "pods": [
                _pod(function, specialization, retained)
                for specialization in function.specializations
                if not specialization.pod.failure
            ],
            "rollout": _rollout(state, spec, function),
            "provisioned": spec.provisioning
            and {
                "ready": status.provisioned_pods(function),
                "target": function.plan.target,
                "ahead": function.plan.ahead,
            },
            "headroom": spec.headroom,
            "ignored": ignored.of(spec, function, self._caches.catalog),
            "keptWarm": function.kept_warm,
            "bytecode": usage.bytecode_advice(history.bytecode),
            "usage": usage.of(function, history, now),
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
            "failing": last_error.callers_fail(function, now),
            "lastCrash": _crash(function, history),
            "failedPod": _failed_pod(state, function),
            "blocker": _problem(blocker),
        }

    def _blocker(
        self, state: LeaderState, spec: Function, function: FunctionState, now: float
    ) -> Problem | None:
        """What its next call would be told, at once or after waiting in vain."""
        try:
            self._caches.catalog.resolve(spec)
        except Blocked as refusal:
            if not function.rolled_back:
                return refusal.problem
        at_once = None if function.can_lend else call.refusal(state, now, function)
        return at_once or problems.for_callers(function, now)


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


def _keep_warm(state: LeaderState, namespace: str) -> Json:
    """Without a budget, what the suggested one would have saved."""
    saving = [
        f for f in state.functions.values() if f.rhythm.saved and namespace in ("", f.spec.key.namespace)
    ]
    return {
        "budget": state.settings.keep_warm,
        "suggested": keep_warm.SUGGESTED,
        "savedColdStarts": sum(function.rhythm.saved for function in saving),
        "savedSeconds": round(sum(f.rhythm.saved * (f.load_seconds or 0) for f in saving), 3),
    }


def _node(node: NodeState, namespace: str) -> Json | None:
    """Only of one that is in trouble, and has pods for that namespace."""
    if not (node.silent or node.observed.taints):
        return None
    pods = sum(namespace in ("", pod.observed.environment.namespace) for pod in node.pods)
    lost = node.silent or not node.observed.ready
    entry = {
        "name": node.observed.name,
        "silent": node.silent,
        "taints": sorted(node.observed.taints),
        "pods": pods,
    }
    return entry if pods or (lost and not namespace) else None


def _problem(problem: Problem | None) -> Json | None:
    return {"cause": problem.cause, "message": problem.message} if problem else None


def _crash(function: FunctionState, history: History) -> Json | None:
    if not (crash := evidence.recent_crash(function, clock.now())):
        return None
    return {
        "time": crash.at,
        "cause": crash.cause,
        "exitCode": crash.exit_code,
        "message": crash.message,
        "inLastHour": sum(item.is_like(crash) and time.time() < item.at + 3600 for item in history.crashes),
    }


def _failed_pod(state: LeaderState, function: FunctionState) -> Json | None:
    pod = state.pods.get(function.target.evidence.pod) if function.target.evidence else None
    return pod.observed.key._asdict() if pod and evidence.is_kept(function, pod, clock.now()) else None


def _rollout(state: LeaderState, spec: Function, function: FunctionState) -> Json:
    return {
        "strategy": SAFE if state.settings.is_safe(spec) else IMMEDIATE,
        "revision": function.target.digest if function.can_load_target else "",
        "verdict": function.target.verdict,
        "lastGood": function.last_good
        and {"revision": function.last_good.digest, "loadable": bool(function.fallback)},
        "rolledBack": function.rolled_back,
        "movable": bool(function.target.content),
        "inProgress": bool(function.replacements or function.needs_trial(clock.now())),
        "blocker": _problem(problems.for_rollout(function, clock.now())),
    }


def _pool(state: LeaderState, pool: Pool, reserved: dict[costs.Use, costs.Reserved]) -> Json:
    suggestion = costs.suggestion(pool, clock.now())
    low, high = sizing.bounds(pool) or (None, None)
    empty = (pod.occupancy for pod in pool.ready if isinstance(pod.occupancy, Empty))
    return {
        "namespace": pool.key.namespace,
        "name": pool.key.name,
        "ready": len(pool.ready),
        "wanted": pool.wanted,
        "staged": sum(bool(room.staged) and not room.staging for room in empty),
        "surge": pool.surge,
        "ignored": pool.ignored,
        "waiting": state.waiting_calls(pool),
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
        "obstacle": _problem(pool.problem),
    }


def _pod(function: FunctionState, item: Specialization, retained: bool) -> Json:
    due = keep.idle_at(function, item) if item in function.serving and not retained else None
    return {
        "namespace": item.pod.observed.key.namespace,
        "name": item.pod.observed.key.name,
        "node": item.pod.observed.node,
        "address": item.address,
        "state": item.state.value,
        "revision": item.revision.digest,
        "outdated": item.outdated if item in function.outdated else None,
        "reserve": item.reserve,
        "ready": item.pod.observed.ready,
        "leases": len(item.leases),
        "websocket": item.pod.work.websocket,
        "reapInSeconds": None if due is None else round(max(0, due - clock.now()), 1),
    }

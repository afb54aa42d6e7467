"""A function's calls, what its callers have waited for, and the setting that would shorten that."""

import math

from controller.core.function.state import FunctionState
from controller.telemetry.recorder import History
from shared import labels
from shared.protocol import Bytecode
from shared.wire import Json

LONGEST_IDLE_TIMEOUT = 1800  # seconds that we advise. Beyond it, a pod that always stays costs little more
FEWEST_MODULES = 20  # that are worth a word about their bytecode


def of(function: FunctionState, history: History, now: float) -> Json:
    calls, routed = function.calls, function.calls.routed
    running = sum(now - item.began for item in (*function.loading, *function.serving) if not item.pod.shared)
    return {
        "calls": max(calls.leased, routed.calls),
        "errors": routed.errors if routed.calls else None,
        "timeouts": max(calls.timeouts, routed.timeouts),
        "meanSeconds": round(calls.leased_seconds / calls.leased, 4) if calls.leased else None,
        "waitedSeconds": round(
            history.waited_for_pod + history.waited_for_load + history.waited_for_place, 3
        ),
        "podSeconds": round(history.pod_seconds + running),
        "remedy": _remedy(function, history),
    }


def _remedy(function: FunctionState, history: History) -> str:
    longest = max(history.waited_for_pod, history.waited_for_load, history.waited_for_place)
    if not longest:
        return ""
    if longest == history.waited_for_place:
        return "raise concurrency or requestsPerPod"
    if longest == history.waited_for_pod:
        return f"raise the poolsize of {function.spec.environment.name}"
    if function.spec.once_only or function.pool.shared:
        return f"{labels.PROVISIONED}: 1" if function.spec.once_only else ""
    if history.cold_starts > 2 * (function.rhythm.pauses + 1):  # so most were for one more pod
        return f"raise {labels.HEADROOM} or requestsPerPod"
    if 0 < (pause := function.rhythm.long_pause) <= LONGEST_IDLE_TIMEOUT:
        return f"idletimeout: {60 * math.ceil(pause / 60)}"
    return f"{labels.PROVISIONED}: 1"


def bytecode_advice(found: Bytecode) -> str:
    if found.modules < FEWEST_MODULES:
        return ""
    if found.runtime:
        return (
            f"its dependencies' bytecode is for {found.python}, and its runtime is {found.runtime}, so"
            " each load compiles them again: build the package with the runtime's Python"
        )
    if found.usable < found.modules / 2:
        return (
            f"only {found.usable} of its dependencies' {found.modules} modules have usable bytecode, so each"
            " load compiles them again: with the runtime's Python, run `python -m compileall -f"
            " --invalidation-mode checked-hash .` in the package, and keep its __pycache__ folders"
        )
    return ""

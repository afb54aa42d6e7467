"""Why a call is refused or delayed, and why a pod is retired. Users see these values, so they stay."""

import enum


class Cause(enum.StrEnum):
    """Shown by `warmpool explain` with advice, and in camel case as the reason of an Event."""

    # The pool gets no pods
    IMAGE_PULL = "image-pull"
    SCHEDULING = "scheduling"
    CONTAINER = "container"
    QUOTA = "quota"
    ADMISSION = "admission"
    MESH = "mesh"
    EMPTY_POOL = "empty-pool"

    # An object is wrong or missing
    INVALID_ENVIRONMENT = "invalid-environment"
    INVALID_FUNCTION = "invalid-function"
    INVALID_PACKAGE = "invalid-package"
    IGNORED_SETTING = "ignored-setting"
    MISSING_FUNCTION = "missing-function"
    MISSING_ENVIRONMENT = "missing-environment"
    MISSING_PACKAGE = "missing-package"
    MISSING_SECRET = "missing-secret"
    MISSING_CONFIGMAP = "missing-configmap"
    CROSS_NAMESPACE = "cross-namespace"
    BUILDING = "building"
    FAILED_BUILD = "failed-build"
    NOT_SERVED = "not-served"

    # The function does not load, crashes, or is at a limit
    LOAD_FAILED = "load-failed"
    LOAD_TIMEOUT = "load-timeout"
    PULL_DENIED = "pull-denied"
    CHECK_FAILED = "check-failed"
    CALL_TIMEOUT = "call-timeout"
    SERVER_ERRORS = "server-errors"
    CRASHED = "crashed"
    OUT_OF_MEMORY = "out-of-memory"
    CONCURRENCY = "concurrency"
    POD_LIMIT = "pod-limit"

    # The controller is in trouble
    OVERLOAD = "overload"
    NO_LEADER = "no-leader"
    API_SERVER = "api-server"

    @property
    def camel_case(self) -> str:
        return self.title().replace("-", "")


class RetireReason(enum.StrEnum):
    """Shown in the log, and as the label `reason` of `warmpool_pods_retired_total`."""

    # Its work is done
    IDLE = "idle"
    INACTIVE = "inactive"
    ONCE_ONLY = "once-only"
    GAVE_WAY = "gave-way"

    # It is outdated
    FUNCTION_CHANGED = "function-changed"
    REFRESHED = "refreshed"
    ROLLED_BACK = "rolled-back"
    SECRET_DELETED = "secret-deleted"
    ENVIRONMENT_CHANGED = "environment-changed"
    CORDONED = "cordoned"  # or tainted, or NotReady
    EVICTED = "evicted"
    CROWDED = "crowded"
    FUNCTION_REMOVED = "function-removed"
    ENVIRONMENT_REMOVED = "environment-removed"

    # It is broken, or cannot be trusted
    LOAD_FAILED = "load-failed"
    TIMED_OUT = "timed-out"
    RESTARTED = "restarted"
    FINISHED = "finished"
    DELETED = "deleted"
    UNREADY = "unready"
    SILENT = "silent"
    FENCED = "fenced"

    # It is idle, and its pool has no use for it
    SURPLUS = "surplus"
    STALE_ADMISSION = "stale-admission"
    STALE_KEY = "stale-key"


OF_LOADS = (Cause.LOAD_FAILED, Cause.LOAD_TIMEOUT, Cause.PULL_DENIED, Cause.CHECK_FAILED)
FOR_FISSION = (Cause.NOT_SERVED, Cause.PULL_DENIED)  # whose kubelet pulls with its node's identity
DEPARTURES = (RetireReason.CORDONED, RetireReason.EVICTED, RetireReason.SILENT)  # from a node

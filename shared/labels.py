"""The names that warmpool stores in a cluster. Later releases must keep reading every one of them."""

import hashlib
import re

import orjson

PREFIX = "warmpool/"

# Labels
POOL = "warmpool/pool"  # on every pool pod and its Deployment: the Deployment's name
STATE = "warmpool/state"  # the ReplicaSet selects IDLE, so CLAIMED takes a pod out of it
IDLE, CLAIMED = "idle", "claimed"
POD = "warmpool/pod"  # under Istio, the pod's UID, which its own Service selects
PROTECTED = "warmpool/protected"  # 0.2.0 put it on used pods, for its PodDisruptionBudget
SERVICE = "warmpool/service"  # on our Services: "pod", "istio" or "function"
MANAGED_BY, WARMPOOL = "app.kubernetes.io/managed-by", "warmpool"  # on all else that the controller makes

# Annotations of the pod template
ENVIRONMENT = "warmpool/environment"  # namespace/name
OVERLAY = "warmpool/overlay"  # shared.overlay.Overlay
TEMPLATE = "warmpool/template"  # digest of the whole template
RUNTIME = "warmpool/runtime"  # digest of the parts of the Environment that a loaded function depends on
CONTAINER = "warmpool/container"  # the runtime container's name
KEY_ID = "warmpool/key-id"  # which signing key the fetcher holds
FETCHER = "warmpool/fetcher"  # "builtin" or "fission"

# Annotations of a pod
STAMP = "warmpool/admitted"  # by the webhook: digest of the configuration that it applied
TERM = "warmpool/term"  # the leader's term that holds the pod
LOADED = "warmpool/loaded"  # JSON list of the functions in the pod
LOADED_MORE = "warmpool/loaded-more"  # the rest of a long list, as words of uid:generation:revision
LONGEST_TIMEOUT = "warmpool/longest-timeout"  # in seconds, of any call that it has been given
DEPARTURE = "warmpool/departure"  # when its eviction was first asked for, in Unix seconds
RESOURCES = "warmpool/resources"  # the runtime's, before any resize
FAILURE = "warmpool/failure"  # JSON: why it failed, while it is kept for its logs
WEBSOCKET = "warmpool/websocket"  # when a websocket was opened, in Unix nanoseconds

# Under tenancy, on what the controller makes in a namespace: the namespace that it runs in itself
CONTROLLER = "warmpool/controller"

# An annotation of a Deployment, and those of the Lease
NUDGE = "warmpool/nudge"
ADDRESS = "warmpool/address"
POD_VERSIONS = "warmpool/pod-versions"
CALLS = "warmpool/calls"

# Annotations that users write
MIN_SIZE, MAX_SIZE = "warmpool/min-size", "warmpool/max-size"  # Environment
MULTI_FUNCTION = "warmpool/multi-function"  # Environment
QUEUE, SERVE, ROLLOUT = "warmpool/queue", "warmpool/serve", "warmpool/rollout"  # Function
PROVISIONED, HEADROOM = "warmpool/provisioned", "warmpool/headroom"  # Function
CHECK = "warmpool/check"  # Function
NO_AUTO_FOLLOW = "fission.io/disable-package-auto-follow"  # Function

# Fission's labels
EXECUTOR_TYPE, POOLMGR = "executorType", "poolmgr"
ENVIRONMENT_NAME = "environmentName"
ENVIRONMENT_NAMESPACE = "environmentNamespace"
ENVIRONMENT_UID = "environmentUid"
FUNCTION_NAME = "functionName"
FUNCTION_NAMESPACE = "functionNamespace"
FUNCTION_UID = "functionUid"
FUNCTION_GENERATION = "fission.io/function-generation"
FUNCTION_VERSION = "fission.io/function-version"
SERVED = "fission.io/served"
INSTANCE_ID = "executorInstanceId"  # never ours to write: Fission deletes what carries another's id

# The pool pods' ServiceAccount, with its Role and RoleBinding. Fission's is used where it exists.
FETCHER_ACCOUNT, FISSION_FETCHER_ACCOUNT = "warmpool-fetcher", "fission-fetcher"

POOL_POLICY = "warmpool-pools"  # the NetworkPolicy
MAILBOX = "warmpool-mailbox"  # a ConfigMap, while a team's command runs
KEYS_SECRET = "warmpool-fetcher-keys"
# Secrets with signing or TLS keys, ours and Fission's, which may share a namespace with functions
PRIVATE_SECRETS = (
    KEYS_SECRET,
    "warmpool-auth",
    "warmpool-ca",
    "warmpool-webhook-issued",
    "warmpool-webhook-tls",
    "fission-internal-auth",
    "fission-internal-auth-keys",
)

FETCHER_CONTAINER = "fetcher"
FETCHER_PORT, RUNTIME_PORT = 8000, 8888
PRESTOP_PATH = "/prestop"  # of the built-in fetcher, followed by /<seconds>

_LIMIT = 63


def digest(value: object, length: int = 16) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:length]


def label_value(name: str) -> str:
    """An object's name as a label value: itself where it fits, else cut and kept distinct."""
    return name if len(name) <= _LIMIT else unique_name(name)


def dns_label(name: str) -> str:
    """`name` where it can name a container or a Service, else a distinct name that can."""
    valid = len(name) <= _LIMIT and re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name)
    return name if valid else unique_name(name)


def istio_service(function: str, namespace: str) -> str:
    """The name that Fission gives a Function's Service in a mesh, and that users' rules refer to."""
    return dns_label(f"istio-{function}-{namespace}")


def unique_name(*parts: str) -> str:
    """A readable DNS label that differs whenever the parts do."""
    readable = re.sub(r"[^a-z0-9]+", "-", "-".join(parts).lower())[: _LIMIT - 9].strip("-")
    return f"{readable}-{digest(parts, 8)}".lstrip("-")

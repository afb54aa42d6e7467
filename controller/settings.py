"""The controller's flags and variables. After a change, run `python -m hack.generate`."""

from dataclasses import dataclass

from controller.records.fission import MAX_POOL_SIZE
from controller.records.function import ROLLOUTS, SAFE, Function
from controller.records.meta import amount
from shared import wire
from shared.admission import AdmissionSettings
from shared.labels import CONTROLLER, PRIVATE_SECRETS
from shared.settings import (
    BadSetting,
    boolean,
    duration,
    duration_or_zero,
    integer,
    list_of,
    matching,
    namespace_name,
    object_name,
    one_of,
    port_number,
    setting,
)
from shared.wire import Json, Malformed

DEPARTURE_TAINTS = ",".join(
    (
        "karpenter.sh/disrupted",
        "karpenter.sh/disruption",
        "ToBeDeletedByClusterAutoscaler",
        "cloud.google.com/impending-node-termination",
        "aws-node-termination-handler/spot-itn",
        "aws-node-termination-handler/asg-lifecycle-termination",
        "aws-node-termination-handler/scheduled-maintenance",
        "node.cloudprovider.kubernetes.io/shutdown",
        "node.kubernetes.io/out-of-service",
    )
)

quantity = matching(r"([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?", "a quantity")
_pull_policy = one_of("IfNotPresent", "Always", "Never")
_url = matching(r"https?://[^\s/?#@]+/?", "a URL such as http://executor.fission")


def _bytes(text: str) -> int:
    return int(amount(quantity(text) or "0"))


def _millicores(text: str) -> int:
    return round(1000 * amount(quantity(text) or "0"))


def _objects(text: str) -> tuple[Json, ...]:
    try:
        return tuple(item.raw for item in wire.array(wire.decode(text.encode() or b"[]")))
    except Malformed:
        raise ValueError("is not a JSON list of objects") from None


def _port_of(text: str) -> int:
    return port_number(text.rpartition(":")[2])


@dataclass(frozen=True)
class Settings(AdmissionSettings):
    """Runs the pools and serves Fission's executor API. Lists are comma-separated."""

    port: int = setting(integer(1, 65535), "8888")
    """Port of the executor API."""
    metrics_port: int = setting(_port_of, "0", "METRICS_ADDR")
    """An extra port that serves only /metrics. 0 for none."""
    eviction_port: int = setting(port_number, "0")
    """An extra port, on which the webhook asks whether a pod may be evicted. 0 for none."""
    kubeconfig: str = setting(str, "", "KUBECONFIG")
    """Kubeconfig file. Empty to use the pod's ServiceAccount."""

    # Where to work
    namespace: str = setting(namespace_name, "default", "POD_NAMESPACE")
    """Namespace of the leader election's Lease and of the controller's own Secrets."""
    default_namespace: str = setting(namespace_name, "", "FISSION_DEFAULT_NAMESPACE")
    """One more namespace to serve. If neither this nor --namespaces is set, `default` is served."""
    namespaces: tuple[str, ...] = setting(list_of(namespace_name), "", "FISSION_RESOURCE_NAMESPACES")
    """Namespaces whose Environments and Functions are served."""
    all_namespaces: bool = setting(boolean, "false")
    """Serve every namespace, including those created later."""
    tenancy: str = setting(one_of("static", "dynamic", "cluster"), "static", "FISSION_TENANCY_MODE")
    """Fission's tenancy.mode. With `dynamic` or `cluster`, the namespace of each FissionTenant is served too.
    With `static` it is not."""
    function_namespace: str = setting(namespace_name, "", "FISSION_FUNCTION_NAMESPACE")
    """Namespace in which the pools of namespace `default` run, like Fission's functionNamespace. Empty for
    `default` itself."""
    allow_cross_namespace: bool = setting(boolean, "false")
    """Let a Function refer to an Environment, Package, Secret or ConfigMap in another namespace, as Fission
    did before v1.24."""
    watch_nodes: bool = setting(boolean, "true")
    """Watch Nodes, and move functions off those that are cordoned, tainted or not ready."""
    departure_taints: tuple[str, ...] = setting(
        list_of(matching(r"[-\w./]+", "a taint's key")), DEPARTURE_TAINTS
    )
    """Keys of the taints that say that a node is about to go."""
    disruption_budgets: bool = setting(boolean, "true")
    """Hold the eviction of a pool pod until its functions have moved and its calls have ended."""
    istio_caller_namespaces: tuple[str, ...] = setting(list_of(namespace_name), "")
    """Namespaces of Fission's routers. If set, Istio sends each pool pod's Service only to the sidecars there
    and in the controller's namespace. Empty for the whole mesh."""

    # Leadership
    lease_name: str = setting(object_name, "warmpool")
    """Name of the leader election's Lease."""
    lease_duration: float = setting(duration, "10s")
    """How long the Lease lasts without renewal. If the leader crashes, a standby takes over after about this
    long."""
    advertise_host: str = setting(str, "127.0.0.1", "POD_IP")
    """Address at which the other controller replicas reach this one."""
    pod_name: str = setting(str, "", "POD_NAME")
    """This replica's name in the Lease. Empty for the hostname."""

    # Pool pods
    pool_ingress: tuple[Json, ...] = setting(_objects, "")
    """Ingress rules, as a JSON list, of the NetworkPolicy that the controller writes for pool pods. Empty for
    no policy."""
    fetcher: str = setting(one_of("builtin", "fission"), "builtin")
    """Which fetcher is in --fetcher-image: warmpool's (`builtin`) or Fission's (`fission`)."""
    fetcher_image: str = setting(str, "warmpool", "FETCHER_IMAGE")
    """Image of the fetcher, the sidecar that loads a function into a pool pod."""
    fetcher_image_pull_policy: str = setting(_pull_policy, "IfNotPresent", "FETCHER_IMAGE_PULL_POLICY")
    """imagePullPolicy of the fetcher container."""
    fetcher_image_pull_secrets: tuple[str, ...] = setting(list_of(object_name), "")
    """imagePullSecrets for the fetcher's image. They must exist in each pool's namespace."""
    runtime_image_pull_policy: str = setting(_pull_policy, "IfNotPresent", "RUNTIME_IMAGE_PULL_POLICY")
    """imagePullPolicy of the Environments' runtime containers."""
    fetcher_cpu_request: str = setting(quantity, "10m", "FETCHER_MINCPU")
    """CPU request of the fetcher container."""
    fetcher_memory_request: str = setting(quantity, "32Mi", "FETCHER_MINMEM")
    """Memory request of the fetcher container."""
    fetcher_cpu_limit: str = setting(quantity, "", "FETCHER_MAXCPU")
    """CPU limit of the fetcher container. Empty for none."""
    fetcher_memory_limit: str = setting(quantity, "", "FETCHER_MAXMEM")
    """Memory limit of the fetcher container. Empty for none."""
    fetcher_seccomp: bool = setting(boolean, "true")
    """Give the fetcher container the RuntimeDefault seccomp profile."""
    insecure_registries: tuple[str, ...] = setting(
        list_of(matching(r"[-\w.:\[\]]+", "a host, with or without a port")),
        "",
        "FETCHER_ALLOW_INSECURE_REGISTRIES",
    )
    """Registries, as host or host:port, from which OCI packages may be pulled over plain HTTP."""
    fetcher_service_account: str = setting(object_name, "")
    """ServiceAccount of pool pods, which must exist in each pool's namespace. If empty, the controller uses
    `fission-fetcher` where that exists, and elsewhere creates `warmpool-fetcher` with a Role and
    RoleBinding."""
    disable_owner_references: bool = setting(boolean, "false", "DISABLE_OWNER_REFERENCES")
    """Set no ownerReferences on pools' Deployments and functions' Services."""
    min_size: int = setting(integer(0, MAX_POOL_SIZE), "0")
    """Fewest idle pods in a self-sizing pool. An Environment's warmpool/min-size annotation overrides it."""
    max_size: int = setting(integer(0, MAX_POOL_SIZE), "0")
    """Most idle pods in a self-sizing pool. Above 0, every pool sizes itself to demand, starting from its
    `poolsize`. An Environment's warmpool/max-size annotation overrides it."""
    pool_size_limit: int = setting(integer(0, MAX_POOL_SIZE), "0")
    """Most idle pods in any one pool. No Environment or Function can raise it. 0 for no limit."""
    namespace_pod_limit: int = setting(integer(0), "0")
    """Most pods, idle or specialized, for all the Environments of one namespace. 0 for no limit."""
    staging_budget: int = setting(_bytes, "512Mi")
    """Disk space that each idle pod may use to unpack, before any call, the archive that its pool is most
    likely to need. 0 turns this off."""
    rollout: str = setting(one_of(*ROLLOUTS), "immediate")
    """How an edit of a Function takes effect, unless its warmpool/rollout annotation says otherwise.
    `immediate`: the next call gets the new code. `safe`: the old pods serve until the new code has loaded,
    and serve again if it fails to load, or fails on probation."""
    probation: float = setting(duration, "1m")
    """How long new code of a `safe` function must serve before it is proven, and the old pods go."""
    router_metrics_port: int = setting(integer(0, 65535), "8080")
    """Port of the routers' metrics, from which the controller learns which calls end in errors. 0 for
    none."""
    deleted_secret_grace: float = setting(duration, "5m")
    """How long a Secret may be missing before the pods that hold it are retired."""
    max_provisioned: int = setting(integer(0, MAX_POOL_SIZE), "100")
    """Most provisioned pods that one function can have. A function that asks for more gets this many."""
    keep_warm: int = setting(integer(0), "0")
    """Most pods to keep loaded beyond what their functions ask for. They go to the idle functions whose
    callers are likely to be saved the most waiting."""
    load_before_timers: bool = setting(boolean, "true")
    """If a function is slow to load, load it just before its TimeTrigger fires."""
    function_resources: bool = setting(boolean, "false")
    """Apply a Function's spec.resources to its pods by resizing them in place. Needs Kubernetes 1.33 or
    later."""
    load_cpu_limit: int = setting(_millicores, "")
    """CPU limit of a runtime container until its function has loaded, such as 2. It only raises a limit that
    the container already has. Needs --function-resources. Empty for none."""

    # Time and limits
    idle_timeout: float = setting(duration, "2m")
    """How long a specialized pod may go unused before it is deleted, if its Function sets no idletimeout."""
    reaper_interval: float = setting(
        duration, "5s", "POOLMGR_OBJECT_REAPER_INTERVAL", "OBJECT_REAPER_INTERVAL"
    )
    """How often to look for specialized pods that have passed their idle timeout."""
    pod_ready_timeout: float = setting(duration, "5m", "POD_READY_TIMEOUT")
    """How long a call may wait for a pod before it fails."""
    specialization_timeout: float = setting(duration, "2m")
    """Timeout for loading a function. A Function's SpecializationTimeout can only raise it."""
    drain_timeout: float = setting(duration, "10m")
    """How long a retiring pod may stay to finish its websockets and streams. It is also the longest that a
    pod holds up its eviction, but for calls that began in that time."""
    keep_failed_pods: float = setting(duration_or_zero, "1h")
    """How long the pod of a function's last crash or failed load is kept, so that its log can be read. 0s
    keeps none."""
    refresh_rate: int = setting(integer(1), "5")
    """Most background loads to start per second. These are loads that no call waits for, such as those that
    replace outdated pods."""
    metrics_interval: float = setting(duration, "30s")
    """How often to read pods' CPU use from the Kubernetes metrics API."""
    watch_timeout: float = setting(duration, "1m")
    """How long a watch on the API server lasts before it is reopened. This limits how long a dead connection
    goes unnoticed."""
    max_loads: int = setting(integer(0), "64", "EXECUTOR_MAX_PENDING_SPECIALIZATIONS_PER_FUNCTION")
    """Most pods that one function may be loading, or waiting to get, at the same time. 0 for no limit."""
    max_waiting: int = setting(integer(1), "4096")
    """Most calls that may wait for a pod. One function may use half of what the others leave free, and one
    namespace three quarters. Further calls get a 429."""

    # Signing
    auth_secret_name: str = setting(object_name, "", "FISSION_INTERNAL_AUTH_SECRET_NAME")
    """Name of the Secret with the signing key. A change to it takes effect without a restart."""
    auth_secret_namespace: str = setting(namespace_name, "")
    """Namespace of the Secret with the signing key. Empty for the controller's namespace."""
    generate_auth_secret: bool = setting(boolean, "false")
    """Create the Secret with the signing key if it does not exist."""
    auth_secret: str = setting(str, "", "FISSION_INTERNAL_AUTH_SECRET", secret=True)
    """The signing key itself. If set, no Secret is read."""
    auth_secret_old: str = setting(str, "", "FISSION_INTERNAL_AUTH_SECRET_OLD", secret=True)
    """The previous signing key, which is still accepted during a rotation."""
    storage_key_scope: str = setting(one_of("namespace", "cluster"), "namespace")
    """What a pod's key to Fission's storage service is valid for: the pod's `namespace`, or the whole
    `cluster`. Fission before v1.27 accepts only `cluster`."""

    # Beside Fission
    forward_url: str = setting(_url, "")
    """URL of Fission's own executor, such as http://executor.fission. Calls for functions that warmpool does
    not serve are forwarded to it."""
    state_url: str = setting(_url, "", "STATESVC_URL")
    """URL of Fission's state service, such as http://statesvc.fission:8893. Set it if Fission's
    functionState.enabled is on."""
    serve: str = setting(one_of("all", "selected"), "all")
    """Which poolmgr functions to serve: `all`, or only those `selected` by --serve-namespaces or by their
    warmpool/serve annotation."""
    serve_namespaces: tuple[str, ...] = setting(list_of(namespace_name), "")
    """Namespaces whose functions are served when --serve is `selected`."""
    function_services: bool = setting(boolean, "false", "ENABLE_FUNCTION_SERVICES")
    """Publish each function's pods in a Service, so that Fission's router, from v1.26 on, makes warm calls
    without asking the controller. Has no effect with --enable-istio."""

    # The webhook's certificate
    webhook_secret: str = setting(object_name, "")
    """Secret that holds the webhook's certificate. If empty, the controller does not manage one."""
    webhook_service: str = setting(object_name, "warmpool-webhook")
    """The webhook's Service, whose DNS name goes into the certificate."""
    webhook_configuration: str = setting(object_name, "")
    """Name of the Mutating and ValidatingWebhookConfiguration whose caBundle the controller keeps up to date.
    Empty for none."""
    issue_certificate: bool = setting(boolean, "true")
    """Issue and rotate the webhook's certificate. If false, only copy the Secret's ca.crt to the caBundle."""
    certificate_lifetime: float = setting(duration, "365d")
    """How long a certificate that is issued for the webhook is valid."""

    def __post_init__(self) -> None:
        if self.max_size and self.min_size > self.max_size:
            raise BadSetting(f"--min-size {self.min_size} is above --max-size {self.max_size}")
        if self.load_cpu_limit and not self.function_resources:
            raise BadSetting("--load-cpu-limit needs --function-resources")
        if self.lease_duration < 1:
            raise BadSetting("--lease-duration must be at least 1s")
        if self.fetcher == "fission" and self.fetcher_image == Settings.fetcher_image:
            raise BadSetting("--fetcher=fission needs --fetcher-image")
        if self.generate_auth_secret and not self.auth_secret_name:
            raise BadSetting("--generate-auth-secret needs --auth-secret-name")
        if self.generate_auth_secret and self.forward_url:
            raise BadSetting("--forward-url needs Fission's own signing Secret, not a generated one")
        if self.webhook_configuration and not self.webhook_secret:
            raise BadSetting("--webhook-configuration needs --webhook-secret")

    @property
    def watched(self) -> tuple[str, ...]:
        """Namespaces of Functions and Environments. The empty name stands for all of them."""
        return ("",) if self.all_namespaces or self.follows_tenants else self.listed_namespaces

    @property
    def follows_tenants(self) -> bool:
        return self.tenancy != "static" and not self.all_namespaces

    @property
    def owner_annotation(self) -> dict[str, str]:
        """The annotation that tells our objects from another release's, in a namespace that is no tenant."""
        return {CONTROLLER: self.namespace} if self.follows_tenants else {}

    @property
    def listed_namespaces(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.default_namespace, *self.namespaces)))) or ("default",)

    @property
    def pool_namespaces(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.pool_namespace, self.watched)))

    @property
    def private_secrets(self) -> tuple[str, ...]:
        """The Secrets that no Function or Environment may read."""
        return (*PRIVATE_SECRETS, *filter(None, (self.auth_secret_name, self.webhook_secret)))

    def pool_namespace(self, namespace: str) -> str:
        return (self.function_namespace or namespace) if namespace == "default" else namespace

    def load_time(self, function: Function) -> float:
        return max(function.specialization_timeout, self.specialization_timeout)

    def is_safe(self, function: Function) -> bool:
        return (function.rollout or self.rollout) == SAFE

    def publishes(self, function: Function) -> bool:
        """A router that admits calls by itself would bypass `onceOnly` and our queue."""
        return self.data_plane and not (function.once_only or function.queue)

    @property
    def makes_services(self) -> bool:
        return self.enable_istio or self.function_services

    @property
    def data_plane(self) -> bool:
        """Sidecars route by ClusterIP Service, so a mesh rules out calls to bare pod addresses."""
        return self.function_services and not self.enable_istio

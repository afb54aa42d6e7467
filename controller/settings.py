"""The controller's flags and variables."""

from dataclasses import dataclass

from controller.records.fission import MAX_POOL_SIZE
from controller.records.function import ROLLOUTS, SAFE, Function
from controller.records.meta import amount
from shared.admission import AdmissionSettings
from shared.podspec.safety import PRIVATE_SECRETS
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

_quantity = matching(r"([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?", "a quantity")
_pull_policy = one_of("IfNotPresent", "Always", "Never")
_url = matching(r"https?://[^\s/?#@]+/?", "a URL such as http://executor.fission")


def _bytes(text: str) -> int:
    return int(amount(_quantity(text) or "0"))


def _millicores(text: str) -> int:
    return round(1000 * amount(_quantity(text) or "0"))


def _port_of(text: str) -> int:
    return port_number(text.rpartition(":")[2])


@dataclass(frozen=True)
class Settings(AdmissionSettings):
    """Runs the pools and serves Fission's executor API."""

    port: int = setting(integer(1, 65535), "8888", "Port of the executor API")
    metrics_port: int = setting(
        _port_of, "0", "A port that serves /metrics alone; 0 for none", "METRICS_ADDR"
    )
    kubeconfig: str = setting(str, "", "Kubeconfig file; empty for the pod's own account", "KUBECONFIG")

    # Where to work
    namespace: str = setting(
        namespace_name, "default", "Namespace of the Lease and of the controller's Secrets", "POD_NAMESPACE"
    )
    default_namespace: str = setting(
        namespace_name, "", "A namespace to watch; `default` if none is named", "FISSION_DEFAULT_NAMESPACE"
    )
    namespaces: tuple[str, ...] = setting(
        list_of(namespace_name),
        "",
        "More namespaces to watch, comma-separated",
        "FISSION_RESOURCE_NAMESPACES",
    )
    all_namespaces: bool = setting(boolean, "false", "Watch every namespace")
    tenancy: str = setting(
        one_of("static", "dynamic", "cluster"),
        "static",
        "Fission's tenancy mode. Unless `static`, the namespace of each FissionTenant is served too",
        "FISSION_TENANCY_MODE",
    )
    function_namespace: str = setting(
        namespace_name, "", "Where the pools of namespace `default` run", "FISSION_FUNCTION_NAMESPACE"
    )
    allow_cross_namespace: bool = setting(
        boolean, "false", "Let a Function name another namespace's Environment, Package, Secret or ConfigMap"
    )
    watch_nodes: bool = setting(boolean, "true", "Move functions off cordoned nodes")
    disruption_budgets: bool = setting(
        boolean, "true", "Hold up a drain, with a PodDisruptionBudget, until its functions have moved"
    )
    istio_caller_namespaces: tuple[str, ...] = setting(
        list_of(namespace_name), "", "The routers' namespaces, to hide pods' Services from other sidecars"
    )

    # Leadership
    lease_name: str = setting(object_name, "warmpool", "Name of the Lease")
    lease_duration: float = setting(duration, "10s", "How long a silent leader keeps the Lease")
    advertise_host: str = setting(str, "127.0.0.1", "Address at which a standby reaches this one", "POD_IP")
    pod_name: str = setting(str, "", "This controller's name in the Lease; empty for the host's", "POD_NAME")

    # Pool pods
    fetcher: str = setting(one_of("builtin", "fission"), "builtin", "Whose fetcher the fetcher image holds")
    fetcher_image: str = setting(str, "warmpool", "Image of the sidecar", "FETCHER_IMAGE")
    fetcher_image_pull_policy: str = setting(
        _pull_policy, "IfNotPresent", "Pull policy of the sidecar", "FETCHER_IMAGE_PULL_POLICY"
    )
    fetcher_image_pull_secrets: tuple[str, ...] = setting(
        list_of(object_name), "", "Pull Secrets of the sidecar, in each pool's namespace"
    )
    runtime_image_pull_policy: str = setting(
        _pull_policy, "IfNotPresent", "Pull policy of the runtime", "RUNTIME_IMAGE_PULL_POLICY"
    )
    fetcher_cpu_request: str = setting(_quantity, "10m", "CPU request of the sidecar", "FETCHER_MINCPU")
    fetcher_memory_request: str = setting(
        _quantity, "32Mi", "Memory request of the sidecar", "FETCHER_MINMEM"
    )
    fetcher_cpu_limit: str = setting(_quantity, "", "CPU limit of the sidecar", "FETCHER_MAXCPU")
    fetcher_memory_limit: str = setting(_quantity, "", "Memory limit of the sidecar", "FETCHER_MAXMEM")
    fetcher_seccomp: bool = setting(boolean, "true", "Give the sidecar the RuntimeDefault seccomp profile")
    insecure_registries: tuple[str, ...] = setting(
        list_of(matching(r"[-\w.:\[\]]+", "a host, with or without a port")),
        "",
        "Registries from which OCI packages may be pulled over plain HTTP, comma-separated",
        "FETCHER_ALLOW_INSECURE_REGISTRIES",
    )
    fetcher_service_account: str = setting(
        object_name,
        "",
        "Existing account for pool pods; empty to use fission-fetcher where it exists, else to make one",
    )
    disable_owner_references: bool = setting(
        boolean, "false", "Give pools and function Services no owner", "DISABLE_OWNER_REFERENCES"
    )
    min_size: int = setting(integer(0, MAX_POOL_SIZE), "0", "Least size of a self-sizing pool")
    max_size: int = setting(
        integer(0, MAX_POOL_SIZE), "0", "Above 0, every pool sizes itself up to this many idle pods"
    )
    pool_size_limit: int = setting(
        integer(0, MAX_POOL_SIZE), "0", "Most idle pods in any pool, whatever it asks for; 0 for no limit"
    )
    namespace_pod_limit: int = setting(
        integer(0), "0", "Most pods, idle or loaded, for the Environments of one namespace; 0 for no limit"
    )
    staging_budget: int = setting(
        _bytes, "256Mi", "Disk that an idle pod may fill with an archive ahead of any call; 0 for none"
    )
    rollout: str = setting(
        one_of(*ROLLOUTS), "immediate", "How an edit takes effect, where a Function has no warmpool/rollout"
    )
    max_provisioned: int = setting(integer(0, MAX_POOL_SIZE), "100", "Most provisioned pods for one function")
    load_before_timers: bool = setting(
        boolean, "true", "Load a slow function just before its TimeTrigger fires"
    )
    function_resources: bool = setting(
        boolean, "false", "Give a function's pods its spec.resources, in place"
    )
    load_cpu_limit: int = setting(
        _millicores, "", "CPU limit of a runtime until it is loaded, if that is higher"
    )

    # Time and limits
    idle_timeout: float = setting(duration, "2m", "Idle time before reaping, where a Function sets none")
    reaper_interval: float = setting(
        duration,
        "5s",
        "How often to look for idle pods",
        "POOLMGR_OBJECT_REAPER_INTERVAL",
        "OBJECT_REAPER_INTERVAL",
    )
    pod_ready_timeout: float = setting(duration, "5m", "Longest wait for a pod", "POD_READY_TIMEOUT")
    specialization_timeout: float = setting(
        duration, "2m", "Timeout for loading a function. Its SpecializationTimeout can only raise it"
    )
    drain_timeout: float = setting(
        duration, "10m", "Longest wait for a retiring pod's websockets and streams"
    )
    keep_failed_pods: float = setting(
        duration_or_zero, "1h", "How long a function's last failed pod is kept for its log; 0s to keep none"
    )
    refresh_rate: int = setting(
        integer(1), "5", "Background loads started per second, such as replacements of outdated pods"
    )
    metrics_interval: float = setting(duration, "30s", "How often to read CPU use from the metrics API")
    watch_timeout: float = setting(
        duration, "1m", "Life of one watch, which bounds how long it can be silent"
    )
    max_loads: int = setting(
        integer(0),
        "64",
        "Pods that one function may be loading or waiting for; 0 for no limit",
        "EXECUTOR_MAX_PENDING_SPECIALIZATIONS_PER_FUNCTION",
    )
    max_waiting: int = setting(integer(1), "4096", "Most calls that may wait for a pod; the others get a 429")

    # Signing
    auth_secret_name: str = setting(
        object_name, "", "Secret with the signing key, watched", "FISSION_INTERNAL_AUTH_SECRET_NAME"
    )
    auth_secret_namespace: str = setting(namespace_name, "", "Namespace of that Secret, if not our own")
    generate_auth_secret: bool = setting(boolean, "false", "Make that Secret if it is missing")
    auth_secret: str = setting(
        str, "", "The signing key itself, in place of a Secret", "FISSION_INTERNAL_AUTH_SECRET", secret=True
    )
    auth_secret_old: str = setting(
        str, "", "The signing key before it", "FISSION_INTERNAL_AUTH_SECRET_OLD", secret=True
    )
    storage_key_scope: str = setting(
        one_of("namespace", "cluster"),
        "namespace",
        "Reach of a pod's key to the storage service; Fission before v1.27 takes only `cluster`",
    )

    # Beside Fission
    forward_url: str = setting(_url, "", "Fission's own executor, for the functions that we do not serve")
    state_url: str = setting(_url, "", "Fission's state service, for stateful functions", "STATESVC_URL")
    serve: str = setting(
        one_of("all", "selected"),
        "all",
        "Which poolmgr functions to serve: all, or those selected by namespace or annotation",
    )
    serve_namespaces: tuple[str, ...] = setting(
        list_of(namespace_name), "", "The selected namespaces, comma-separated"
    )
    function_services: bool = setting(
        boolean, "false", "Publish pods to routers from v1.26 on, in Services", "ENABLE_FUNCTION_SERVICES"
    )

    # The webhook's certificate
    webhook_secret: str = setting(
        object_name, "", "Secret to keep the webhook's certificate in; empty for none"
    )
    webhook_service: str = setting(object_name, "warmpool-webhook", "Service that the certificate names")
    webhook_configuration: str = setting(
        object_name, "", "MutatingWebhookConfiguration whose caBundle to keep right; empty for none"
    )
    issue_certificate: bool = setting(
        boolean, "true", "Issue and rotate the certificate; if false, only publish that Secret's ca.crt"
    )
    certificate_lifetime: float = setting(duration, "365d", "Life of an issued certificate and its CA")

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
    def listed_namespaces(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.default_namespace, *self.namespaces)))) or ("default",)

    @property
    def pool_namespaces(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(self.pool_namespace, self.watched)))

    @property
    def private_secrets(self) -> tuple[str, ...]:
        """Those that no Function or Environment may read."""
        return (*PRIVATE_SECRETS, *filter(None, (self.auth_secret_name, self.webhook_secret)))

    def pool_namespace(self, namespace: str) -> str:
        return (self.function_namespace or namespace) if namespace == "default" else namespace

    def is_safe(self, function: Function) -> bool:
        return (function.rollout or self.rollout) == SAFE

    def publishes(self, function: Function) -> bool:
        """A router that admits calls by itself would pass over `onceOnly` and our queue."""
        return self.data_plane and not (function.once_only or function.queue)

    @property
    def holds_drains(self) -> bool:
        """Without a watch on nodes no pod would ever move, and a drain would never end."""
        return self.disruption_budgets and self.watch_nodes

    @property
    def data_plane(self) -> bool:
        """Sidecars route by ClusterIP Service, so a mesh rules out calls to bare pod addresses."""
        return self.function_services and not self.enable_istio

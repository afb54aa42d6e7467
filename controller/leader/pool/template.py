"""An Environment's Deployment, and the base pod that admission starts from."""

from collections.abc import Mapping

from controller.records import Environment, Key
from controller.records.cluster import RESTARTED_AT, ZONE
from controller.records.pod import SAFE_TO_EVICT, STATE_URL
from controller.settings import Settings
from shared import labels, overlay
from shared.podspec import injector, merge, safety, schema
from shared.wire import Fields, Json, Malformed

KEY_VARIABLES = {
    "FISSION_FETCHER_KEY": "fetcherKey",
    "FISSION_FETCHER_KEY_OLD": "fetcherKeyOld",
    "FISSION_STORAGE_KEY": "storageKey",
}

_CODE = "userfunc"
_STATE_TOKEN = f"/{_CODE}/.fission-state-token"
_SHARED_MOUNTS = {
    "secrets": "/secrets",
    "configmaps": "/configs",
    "podinfo": "/etc/podinfo",
}
_READ_ONLY_SOURCES = {"configMap", "downwardAPI", "image", "projected", "secret"}

# An Environment's labels and annotations with these beginnings stay off its pods: a GitOps tool would take
# the pods for its own and prune them, and the others steer controllers.
_NOT_INHERITED = (
    labels.PREFIX,
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "config.k8s.io/",
    "config.kubernetes.io/",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "controller.kubernetes.io/",
    "helm.sh/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "objectset.rio.cattle.io/",
)
_RESERVED = {
    "managed",
    "pod-template-hash",
    labels.INSTANCE_ID,
    labels.FUNCTION_NAME,
    labels.FUNCTION_NAMESPACE,
    labels.FUNCTION_UID,
    labels.FUNCTION_GENERATION,
    labels.FUNCTION_VERSION,
    labels.SERVED,
}


def pool_name(environment: Key) -> str:
    return labels.unique_name("warmpool", environment.name, environment.namespace)


def selector(environment: Key) -> dict[str, str]:
    return {labels.POOL: pool_name(environment), labels.STATE: labels.IDLE}


def deployment(environment: Environment, settings: Settings, template: Json, replicas: int) -> Json:
    key, namespace = environment.key, settings.pool_namespace(environment.key.namespace)
    owned = namespace == key.namespace and not settings.disable_owner_references
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {
            "name": pool_name(key),
            "namespace": namespace,
            "labels": {labels.MANAGED_BY: labels.WARMPOOL, **_identity(environment)},
            "annotations": {labels.ENVIRONMENT: str(key)},
            "ownerReferences": [{**environment.object_reference, "controller": True}] if owned else [],
        },
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": selector(key)},
            # The old pods that matter have left their ReplicaSet by the time it is scaled down.
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": "100%"},
            },
            "revisionHistoryLimit": 1,
            "template": template,
        },
    }


def pod_template(
    environment: Environment,
    settings: Settings,
    *,
    account: str = labels.FETCHER_ACCOUNT,
    key_id: str = "",
    variables: Mapping[str, str] | None = None,
    patch: Json | None = None,
) -> Json:
    """The base pod. Raises Malformed for an Environment that must be refused.

    `variables` are for the fetcher. `patch` is the operator's, which admission will apply.
    """
    if environment.error:
        raise Malformed(environment.error)
    rules = safety.Rules(settings.allow_unsafe, patch or {}, settings.private_secrets)
    podspec = rules.check(environment.podspec, environment.container)
    rules.check_annotations(environment.annotations)
    mounts = _shared_mounts(can_stage(environment, settings, patch))
    containers = [
        _runtime(environment, settings, mounts),
        _fetcher(environment, settings, mounts, key_id, variables or {}),
    ]
    injector.check_spec(environment.podspec, containers[0], rules)
    injector.check_metadata(environment.labels, environment.annotations, rules)
    pull_secrets = dict.fromkeys((environment.pull_secret, *settings.fetcher_image_pull_secrets))
    spec: Json = {
        "containers": containers,
        "volumes": _volumes(),
        "serviceAccountName": account,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": environment.grace,
        "imagePullSecrets": [{"name": name} for name in pull_secrets if name],
        **_spread(environment.key),
    }
    schema.read(environment.resources, "ResourceRequirements", "spec.resources")
    _check_volumes(podspec, spec)

    pod_labels = {**_inherited(environment.labels), labels.EXECUTOR_TYPE: labels.POOLMGR}
    pod_labels |= _identity(environment) | selector(environment.key)
    if settings.enable_istio:
        spec["enableServiceLinks"] = False  # or every pod would get variables for every other pod's Service
        if environment.external_network:  # here too, in case Istio's injector is called before ours
            pod_labels |= {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}
    resources = {container["name"]: container.get("resources", {}) for container in containers}
    annotations = {
        SAFE_TO_EVICT: "true",
        "kubectl.kubernetes.io/default-container": containers[0]["name"],
        **_inherited(environment.annotations),
        labels.ENVIRONMENT: str(environment.key),
        labels.OVERLAY: overlay.Overlay(
            environment.podspec, resources, environment.external_network
        ).encode(),
        labels.RUNTIME: environment.runtime_hash,
        labels.CONTAINER: containers[0]["name"],
        labels.FETCHER: settings.fetcher,
        labels.KEY_ID: key_id,
        **settings.owner_annotation,
    }
    return sealed(pod_labels, annotations, spec)


def _spread(environment: Key) -> Json:
    """A constraint on zones would turn off the one on nodes wherever nodes have no zone."""
    idle = {"labelSelector": {"matchLabels": selector(environment)}}
    nodes = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        **idle,
    }
    zones = {"weight": 50, "podAffinityTerm": {"topologyKey": ZONE, **idle}}
    return {
        "topologySpreadConstraints": [nodes],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [zones]}},
    }


def sealed(pod_labels: Json, annotations: Json, spec: Json) -> Json:
    """A template that bears its own digest."""
    annotations = {name: value for name, value in annotations.items() if name != labels.TEMPLATE}
    template = {"metadata": {"labels": pod_labels, "annotations": annotations}, "spec": spec}
    annotations[labels.TEMPLATE] = labels.digest(template)
    room = overlay.MAX_BYTES - 4096  # the rest is for what is recorded on a pod later
    if sum(len(f"{name}{value}".encode()) for name, value in annotations.items()) > room:
        raise Malformed(f"spec.runtime.podspec and the annotations together exceed {room} bytes")
    return template


def restarted(template: Json, at: str) -> Json:
    """With the mark of `kubectl rollout restart`, since to remove that would undo the restart."""
    metadata = template["metadata"]
    annotations = metadata["annotations"] | ({RESTARTED_AT: at} if at else {})
    return template | {"metadata": metadata | {"annotations": annotations}}


def _check_volumes(podspec: Json, base: Json) -> None:
    """One of our names would be merged into our volume. Only the code may be given other storage."""
    ours = {volume["name"] for volume in base["volumes"]}
    for volume in podspec.get("volumes", ()):
        name = volume["name"]
        if name in ours and (name != _CODE or volume.keys() & _READ_ONLY_SOURCES):
            raise Malformed(
                f"runtime.podspec.volumes[{name}] has the name of a volume of warmpool's; rename it"
            )


def can_stage(environment: Environment, settings: Settings, patch: Json | None = None) -> bool:
    """Not where anyone names the code's volume or folder: they count on Fission's plain volume."""
    written = (environment.podspec, environment.container, environment.annotations, patch)
    return settings.fetcher == "builtin" and settings.staging_budget > 0 and _CODE not in repr(written)


def _shared_mounts(staging: bool) -> list[Json]:
    """For staging, the code is in a folder of the fetcher's own volume, whose rest only the fetcher sees."""
    code = {"name": safety.STATE_VOLUME, "subPath": _CODE} if staging else {"name": _CODE}
    others = ({"name": volume, "mountPath": path} for volume, path in _SHARED_MOUNTS.items())
    return [{**code, "mountPath": f"/{_CODE}"}, *others]


def _identity(environment: Environment) -> dict[str, str]:
    return {
        labels.POOL: pool_name(environment.key),
        labels.ENVIRONMENT_NAME: labels.label_value(environment.key.name),
        labels.ENVIRONMENT_NAMESPACE: environment.key.namespace,
        labels.ENVIRONMENT_UID: environment.uid,
    }


def _inherited(items: dict[str, str]) -> dict[str, str]:
    return {k: v for k, v in items.items() if k not in _RESERVED and not k.startswith(_NOT_INHERITED)}


def runtime_name(environment: Environment) -> str:
    chosen = Fields(environment.container, "spec.runtime.container").get("name", "")
    name = labels.dns_label(chosen or environment.key.name)
    return "runtime" if name == labels.FETCHER_CONTAINER else name


def _runtime(environment: Environment, settings: Settings, mounts: list[Json]) -> Json:
    base: Json = {
        "image": environment.image,
        "imagePullPolicy": settings.runtime_image_pull_policy,
        "ports": [{"name": "http-env", "containerPort": labels.RUNTIME_PORT}],
        "resources": environment.resources,
        "volumeMounts": mounts,
        **_prestop(environment, settings),
    }
    if settings.state_url:
        state = {STATE_URL: settings.state_url, "FISSION_STATE_TOKEN_PATH": _STATE_TOKEN}
        base["env"] = [{"name": name, "value": value} for name, value in state.items()]
    container = merge.merge_container(base, environment.container)
    return {**container, "name": runtime_name(environment)}


def _fetcher(
    environment: Environment,
    settings: Settings,
    mounts: list[Json],
    key_id: str,
    variables: Mapping[str, str],
) -> Json:
    builtin = settings.fetcher == "builtin"
    values = dict(variables)
    if settings.insecure_registries:
        values["FETCHER_ALLOW_INSECURE_REGISTRIES"] = ",".join(settings.insecure_registries)
    if builtin and environment.shared:
        values["WARMPOOL_MULTIPLE_FUNCTIONS"] = "true"
    if builtin and key_id and settings.storage_key_scope == "namespace":
        values["WARMPOOL_STORAGE_NAMESPACE"] = settings.pool_namespace(environment.key.namespace)
    env: list[Json] = [{"name": name, "value": value} for name, value in sorted(values.items())]
    for field in ("name", "namespace", "uid"):
        source = {"fieldRef": {"fieldPath": f"metadata.{field}"}}
        env.append({"name": f"POD_{field.upper()}", "valueFrom": source})
    for name, key in KEY_VARIABLES.items() if key_id else ():
        env.append({"name": name, "valueFrom": {"secretKeyRef": {"name": labels.KEYS_SECRET, "key": key}}})

    amounts = {
        "requests": {"cpu": settings.fetcher_cpu_request, "memory": settings.fetcher_memory_request},
        "limits": {"cpu": settings.fetcher_cpu_limit, "memory": settings.fetcher_memory_limit},
    }
    fission = ["/fetcher", "-secret-dir", "/secrets", "-cfgmap-dir", "/configs", "/userfunc"]
    return {
        "name": labels.FETCHER_CONTAINER,
        "image": settings.fetcher_image,
        "imagePullPolicy": settings.fetcher_image_pull_policy,
        "command": ["warmpool", "fetcher"] if builtin else fission,
        "env": env,
        "ports": [{"name": "http-fetcher", "containerPort": labels.FETCHER_PORT}],
        "resources": {kind: {k: v for k, v in amount.items() if v} for kind, amount in amounts.items()},
        "volumeMounts": [
            *mounts,
            {"name": safety.STATE_VOLUME, "mountPath": "/var/run/warmpool"},
            {
                "name": safety.TOKEN_VOLUME,
                "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
                "readOnly": True,
            },
        ],
        "readinessProbe": _probe("/readiness-healthz", period=1, failures=30),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": builtin,
        }
        | ({"seccompProfile": {"type": "RuntimeDefault"}} if settings.fetcher_seccomp else {})
        | ({"runAsNonRoot": True} if builtin else {}),
        **_prestop(environment, settings),
    }


def _probe(path: str, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": labels.FETCHER_PORT},
        "periodSeconds": period,
        "timeoutSeconds": 3,
        "failureThreshold": failures,
    }


def _prestop(environment: Environment, settings: Settings) -> Json:
    """Holds off SIGTERM, for responses that are still being sent. It needs nothing of the runtime's image."""
    if not environment.grace:
        return {}
    ask = {"httpGet": {"path": f"{labels.PRESTOP_PATH}/{environment.grace}", "port": labels.FETCHER_PORT}}
    sleep = {"sleep": {"seconds": environment.grace}}
    return {"lifecycle": {"preStop": ask if settings.fetcher == "builtin" else sleep}}


def _volumes() -> list[Json]:
    def fields(*names: str) -> Json:
        return {"items": [{"path": name, "fieldRef": {"fieldPath": f"metadata.{name}"}} for name in names]}

    token = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3600}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": fields("namespace")},
    ]
    return [
        *({"name": name, "emptyDir": {}} for name in (_CODE, "configmaps", safety.STATE_VOLUME)),
        {"name": "secrets", "emptyDir": {"medium": "Memory"}},  # never on the node's disk
        {"name": "podinfo", "downwardAPI": fields("name", "namespace")},
        {"name": safety.TOKEN_VOLUME, "projected": {"sources": token}},
    ]

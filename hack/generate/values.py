"""Every value of the chart, in the order of values.yaml. After a change, run `python -m hack.generate`."""

import controller.settings
import webhook.settings
from hack.generate import schemas
from hack.generate.schemas import (
    BOOLEAN,
    DURATION,
    NAME,
    NAMES,
    OBJECT,
    QUANTITY,
    RESOURCES,
    STRING,
    closed,
    integer,
    one_of,
)
from hack.generate.tree import Group, Value, flag
from shared.settings import describe, namespace_name

CONTROLLER = {item.flag: item for item in describe(controller.settings.Settings)}
WEBHOOK = {item.flag: item for item in describe(webhook.settings.Settings)}

_OBJECTS = schemas.list_of(OBJECT)
_LABELS = schemas.map_of(STRING)
_REPLICAS = integer(0, 100)
_PULL_POLICY = schemas.of(CONTROLLER["--fetcher-image-pull-policy"].parse)
_CPU_AND_MEMORY = closed(cpu=QUANTITY, memory=QUANTITY)
_UNPRIVILEGED_PORT = 1024  # the pods do not run as root
_IN_A_MONITORING_NAMESPACE = {
    "key": "kubernetes.io/metadata.name",
    "operator": "In",
    "values": [
        *("monitoring", "prometheus", "observability", "kube-system", "istio-system"),
        *("gmp-system", "gke-gmp-system", "openshift-user-workload-monitoring", "cattle-monitoring-system"),
    ],
}

_POD = {
    "nodeSelector": Value({}, _LABELS, "These five are the PodSpec's fields of the same names."),
    "tolerations": Value([], _OBJECTS),
    "topologySpreadConstraints": Value([], _OBJECTS),
    "priorityClassName": Value("", NAME),
    "affinity": Value({}, OBJECT, "If empty, the replicas prefer to run on different nodes."),
    "podLabels": Value({}, _LABELS, "Extra labels and annotations for the pods."),
    "podAnnotations": Value({}, _LABELS),
    "env": Value([], _OBJECTS, "Extra environment variables, written like a container's `env`."),
}

VALUES = Group(
    "Install at most one release in a namespace, because the chart's objects have fixed names. Unknown keys "
    "are refused. Durations are written like 90s, 1h30m or 365d.",
    image=Group(
        "The image of the controller, the webhook and the built-in fetcher. No image is published: build "
        "one from the Dockerfile.",
        repository=Value("warmpool", STRING | {"minLength": 1}),
        tag=Value("", STRING, "Empty for the chart's appVersion."),
        pullPolicy=Value("IfNotPresent", _PULL_POLICY),
        pullSecrets=Value(
            [],
            NAMES,
            "Names of imagePullSecrets in the release's namespace. Pool pods use fetcher.pullSecrets.",
        ),
    ),
    namespaces=flag(
        CONTROLLER["--namespaces"],
        "Each must exist already. The controller gets a Role in each.",
        default=["default"],
        uniqueItems=True,
    ),
    allNamespaces=flag(
        CONTROLLER["--all-namespaces"],
        "The controller then gets a ClusterRole, which lets it read every Secret.",
    ),
    tenancy=Group(
        mode=flag(CONTROLLER["--tenancy"], "Serving tenants takes a ClusterRole, as allNamespaces does.")
    ),
    functionNamespace=flag(CONTROLLER["--function-namespace"]),
    allowCrossNamespace=flag(CONTROLLER["--allow-cross-namespace"]),
    podSpecPatch=Value(
        None,
        {"type": ["object", "string", "null"]},
        "A PodSpec that is merged into every pool pod. Where an Environment's own podspec sets the same "
        "field, the Environment wins. A container named `$runtime` stands for each Environment's runtime "
        "container. Write the PodSpec here, or give a file with --set-file podSpecPatch=FILE.",
        sets=(CONTROLLER["--pod-spec-patch"],),
    ),
    allowUnsafe=flag(CONTROLLER["--allow-unsafe"]),
    istio=Group(
        enabled=flag(CONTROLLER["--enable-istio"]),
        inject=flag(
            CONTROLLER["--istio-inject"], "This and `revision` apply to pool pods and the controller's pods."
        ),
        revision=flag(CONTROLLER["--istio-revision"]),
        callerNamespaces=flag(CONTROLLER["--istio-caller-namespaces"], **NAMES),
    ),
    signing=Group(
        "Fission's HMAC signatures on calls from the router, to the fetchers and to the storage service.",
        enabled=Value(
            True,
            BOOLEAN,
            "Turn it off for routers before Fission v1.23, which do not sign. Anyone who can reach the "
            "controller can then call any function.",
            sets=(CONTROLLER["--generate-auth-secret"],),
        ),
        existingSecret=flag(
            CONTROLLER["--auth-secret-name"],
            "Fission's is usually `fission-internal-auth`. If empty, the controller generates "
            "`warmpool-auth`.",
        ),
        existingSecretNamespace=flag(CONTROLLER["--auth-secret-namespace"]),
        storageKeyScope=flag(CONTROLLER["--storage-key-scope"]),
    ),
    fission=Group(
        "For running beside an installation of Fission.",
        forwardUrl=flag(CONTROLLER["--forward-url"]),
        stateUrl=flag(CONTROLLER["--state-url"]),
        serve=flag(CONTROLLER["--serve"]),
        serveNamespaces=flag(CONTROLLER["--serve-namespaces"], uniqueItems=True),
        functionServices=flag(CONTROLLER["--function-services"]),
    ),
    pools=Group(
        "Each Environment has a pool: idle pods that are ready to load a function.",
        minSize=flag(CONTROLLER["--min-size"]),
        maxSize=flag(CONTROLLER["--max-size"]),
        sizeLimit=flag(CONTROLLER["--pool-size-limit"]),
        namespacePodLimit=flag(CONTROLLER["--namespace-pod-limit"]),
        pullPolicy=flag(CONTROLLER["--runtime-image-pull-policy"]),
        ownerReferences=Value(
            True,
            BOOLEAN,
            "Set ownerReferences on pools' Deployments and functions' Services, so that Kubernetes deletes "
            "them with their Environment or Function.",
            sets=(CONTROLLER["--disable-owner-references"],),
        ),
        disruptionBudgets=flag(CONTROLLER["--disruption-budgets"]),
        stagingBudget=flag(
            CONTROLLER["--staging-budget"],
            type=["string", "integer"],
            pattern="^[0-9]+([KMGT]i|[kMGT])?$",
            minimum=0,
        ),
    ),
    functionResources=Group(
        enabled=flag(
            CONTROLLER["--function-resources"],
            "Off by default, because Fission's pool manager ignores the field and old Functions may have "
            "stale numbers in it.",
        ),
        loadCpuLimit=flag(
            CONTROLLER["--load-cpu-limit"],
            type=["string", "number"],
            pattern="^([0-9]+([.][0-9]+)?m?)?$",
            minimum=0,
        ),
    ),
    fetcher=Group(
        "The sidecar container that loads a function into a pool pod.",
        kind=flag(CONTROLLER["--fetcher"]),
        image=Value(
            "",
            STRING,
            "Empty for warmpool's own image. When it changes, idle pods are replaced and specialized pods "
            "keep serving.",
            sets=(CONTROLLER["--fetcher-image"],),
        ),
        pullPolicy=Value(
            "",
            one_of("", *_PULL_POLICY["enum"]),
            "Empty for image.pullPolicy.",
            sets=(CONTROLLER["--fetcher-image-pull-policy"],),
        ),
        pullSecrets=flag(CONTROLLER["--fetcher-image-pull-secrets"]),
        insecureRegistries=flag(CONTROLLER["--insecure-registries"], items=STRING),
        serviceAccount=flag(
            CONTROLLER["--fetcher-service-account"],
            "If you name one, the controller gets no RBAC permission to create those.",
        ),
        seccomp=flag(
            CONTROLLER["--fetcher-seccomp"],
            "Turn it off under OpenShift's `anyuid` SCC, which admits only pods without a profile.",
        ),
        resources=Value(
            {
                "requests": {
                    name: CONTROLLER[f"--fetcher-{name}-request"].default for name in ("cpu", "memory")
                },
                "limits": {},
            },
            closed(requests=_CPU_AND_MEMORY, limits=_CPU_AND_MEMORY),
            "Only cpu and memory can be set. docs/installing.md has the measured use.",
            sets=tuple(
                CONTROLLER[f"--fetcher-{name}-{kind}"]
                for name in ("cpu", "memory")
                for kind in ("request", "limit")
            ),
        ),
    ),
    controller=Group(
        replicas=Value(
            2, _REPLICAS, "One replica is the leader. The others are standbys, which forward calls to it."
        ),
        logLevel=flag(CONTROLLER["--log-level"]),
        watchNodes=flag(CONTROLLER["--watch-nodes"], "This takes a ClusterRole."),
        departureTaints=flag(CONTROLLER["--departure-taints"]),
        leaseDuration=flag(CONTROLLER["--lease-duration"]),
        idleTimeout=flag(CONTROLLER["--idle-timeout"]),
        reaperInterval=flag(CONTROLLER["--reaper-interval"]),
        podReadyTimeout=flag(CONTROLLER["--pod-ready-timeout"]),
        specializationTimeout=flag(CONTROLLER["--specialization-timeout"]),
        drainTimeout=flag(CONTROLLER["--drain-timeout"]),
        keepFailedPods=flag(CONTROLLER["--keep-failed-pods"]),
        refreshRate=flag(CONTROLLER["--refresh-rate"]),
        rollout=flag(CONTROLLER["--rollout"]),
        probation=flag(CONTROLLER["--probation"]),
        routerMetricsPort=flag(CONTROLLER["--router-metrics-port"]),
        deletedSecretGrace=flag(CONTROLLER["--deleted-secret-grace"]),
        maxProvisioned=flag(CONTROLLER["--max-provisioned"]),
        keepWarm=flag(CONTROLLER["--keep-warm"]),
        loadBeforeTimers=flag(CONTROLLER["--load-before-timers"]),
        metricsInterval=flag(CONTROLLER["--metrics-interval"]),
        watchTimeout=flag(CONTROLLER["--watch-timeout"]),
        maxLoads=flag(CONTROLLER["--max-loads"]),
        maxWaiting=flag(CONTROLLER["--max-waiting"]),
        resources=Value(
            {"requests": {"cpu": "100m", "memory": "192Mi"}},
            RESOURCES,
            "Memory use grows with the number of pods. There is no CPU limit, because throttling would slow "
            "cold starts.",
        ),
        **_POD,
    ),
    webhook=Group(
        "The mutating admission webhook. Only pool pods pass through it.",
        replicas=Value(2, _REPLICAS, "While every replica is down, no pool pod can be created."),
        logLevel=flag(WEBHOOK["--log-level"]),
        port=flag(
            WEBHOOK["--port"],
            "The firewall of a private GKE cluster allows only 443 and 10250 by default.",
            minimum=_UNPRIVILEGED_PORT,
        ),
        metricsPort=Value(
            8080,
            integer(_UNPRIVILEGED_PORT, 65535),
            "Port of /metrics and the health probes.",
            sets=(WEBHOOK["--metrics-port"],),
        ),
        hostNetwork=Value(
            False,
            BOOLEAN,
            "Turn it on if the control plane cannot reach pod IPs, as on EKS with an overlay network. Each "
            "replica then needs its own node, with both ports free.",
        ),
        timeoutSeconds=Value(5, integer(1, 30), "How long the API server waits for the webhook's answer."),
        certificate=Group(
            source=Value(
                "builtin",
                one_of("builtin", "certManager", "existing"),
                "Who issues and rotates the certificate. `builtin`: the controller. `certManager`: "
                "cert-manager, with issuerRef or else a CA that the chart sets up. `existing`: you do.",
                sets=(CONTROLLER["--issue-certificate"], CONTROLLER["--webhook-secret"]),
            ),
            lifetime=flag(
                CONTROLLER["--certificate-lifetime"],
                "Ignored for `existing`. The last third of it must be long enough for the kubelet to update "
                "a mounted Secret, which takes up to about two minutes.",
                default="8760h",  # cert-manager takes no days
            ),
            secretName=Value(
                "",
                NAME,
                "For `existing`: your Secret, with tls.crt, tls.key and ca.crt.",
                sets=(CONTROLLER["--webhook-secret"],),
            ),
            issuerRef=Value(
                {},
                closed(name=STRING, kind=STRING, group=STRING),
                "For `certManager`: the {name, kind} of an Issuer or ClusterIssuer that fills in ca.crt.",
            ),
        ),
        resources=Value({"requests": {"cpu": "20m", "memory": "64Mi"}}, RESOURCES),
        **_POD,
    ),
    podSecurityContext=Value(
        {
            "runAsNonRoot": True,
            "runAsUser": 10001,
            "runAsGroup": 10001,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        OBJECT,
        "The securityContext of the chart's own pods, not of pool pods. On OpenShift, set runAsUser and "
        "runAsGroup to null.",
    ),
    podDisruptionBudgets=Value(
        True,
        BOOLEAN,
        "Create PodDisruptionBudgets for the controller and the webhook, so that node drains evict one "
        "replica of each at a time.",
    ),
    networkPolicy=Group(
        "They take effect only where the network plugin enforces them.",
        enabled=Value(
            True,
            BOOLEAN,
            "Create NetworkPolicies for the controller and the webhook, and have the controller write one "
            "for pool pods in each namespace that has a pool.",
            sets=(CONTROLLER["--pool-ingress"],),
        ),
        callers=Value(
            [
                {
                    "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "fission"}},
                    "podSelector": {"matchLabels": {"svc": "router", "application": "fission-router"}},
                }
            ],
            _OBJECTS,
            "NetworkPolicy peers that may call the controller and the functions. The default is Fission's "
            "router. A podSelector needs a namespaceSelector, because anyone can copy a pod's labels.",
            sets=(CONTROLLER["--pool-ingress"],),
        ),
        scrapers=Value(
            [{"namespaceSelector": {"matchExpressions": [_IN_A_MONITORING_NAMESPACE]}}],
            _OBJECTS,
            "NetworkPolicy peers that may read the controller's metrics, which name every team's functions. "
            "The default is the namespaces in which monitoring usually runs.",
        ),
        fissionNamespace=Value(
            "",
            schemas.of(namespace_name),
            "Fission's namespace, if Fission's own networkPolicy.enabled is on. The chart then adds a "
            "policy there that lets the controller forward calls to Fission's executor. Otherwise leave it "
            "empty: as the only policy on the executor, it would block every other caller.",
        ),
    ),
    crds=Group(
        install=Value(
            True,
            BOOLEAN,
            "Create Fission's Environment, Function and Package CRDs where the cluster lacks them. The "
            "chart never changes or deletes them afterwards. `helm template` cannot see the cluster, and so "
            "renders none.",
        )
    ),
    otel=Value(
        {},
        OBJECT
        | {
            "additionalProperties": False,
            "patternProperties": {"^OTEL_[A-Z0-9_]+$": {"type": ["string", "number", "boolean"]}},
        },
        "OpenTelemetry's OTEL_* environment variables for the controller, which passes them on to the "
        "fetchers, except for credentials. For example: {OTEL_EXPORTER_OTLP_ENDPOINT: "
        "'http://collector.tracing:4317'}",
    ),
    monitoring=Group(
        "The controller and the webhook serve /metrics, by default on port 8080.",
        annotations=Value(
            True,
            BOOLEAN,
            "Put the prometheus.io/* annotations on their pods, unless there is a ServiceMonitor.",
        ),
        serviceMonitor=Group(
            "A ServiceMonitor for the Prometheus operator. Set `labels` to match its serviceMonitorSelector.",
            enabled=Value(False, BOOLEAN),
            interval=Value("30s", DURATION),
            labels=Value({}, _LABELS),
        ),
        rules=Group(
            "Alerts, as a PrometheusRule for the Prometheus operator. Set `labels` to match its "
            "ruleSelector.",
            enabled=Value(False, BOOLEAN),
            labels=Value({}, _LABELS),
        ),
        dashboard=Group(
            "A dashboard, in a ConfigMap that Grafana's sidecar finds by these labels.",
            enabled=Value(False, BOOLEAN),
            labels=Value({"grafana_dashboard": "1"}, _LABELS),
        ),
    ),
    uninstall=Group(
        cleanup=Value(
            True,
            BOOLEAN,
            "Run `warmpool cleanup` as a hook of `helm uninstall`. It stops the controllers and deletes "
            "what they created.",
        ),
        keepPods=Value(
            False,
            BOOLEAN,
            "Leave pools and specialized pods running, with their Services, ServiceAccount and keys, for a "
            "later install to adopt.",
        ),
        gracePeriodSeconds=Value(
            10, integer(1, 3600), "How long the cleanup gives pods to finish their work."
        ),
    ),
)

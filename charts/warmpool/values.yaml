# Generated from hack/generate/values.py by `python -m hack.generate`.
# Install at most one release in a namespace, because the chart's objects have fixed names. Unknown keys are
# refused. Durations are written like 90s, 1h30m or 365d.

# The image of the controller, the webhook and the built-in fetcher. No image is published: build one from the
# Dockerfile.
image:
  repository: warmpool
  # Empty for the chart's appVersion.
  tag: ''
  # One of `IfNotPresent`, `Always`, `Never`.
  pullPolicy: IfNotPresent
  # Names of imagePullSecrets in the release's namespace. Pool pods use fetcher.pullSecrets.
  pullSecrets: []

# Namespaces whose Environments and Functions are served. Each must exist already. The controller gets a Role
# in each.
namespaces: [default]

# Serve every namespace, including those created later. The controller then gets a ClusterRole, which lets it
# read every Secret.
allNamespaces: false

tenancy:
  # Fission's tenancy.mode. With `dynamic` or `cluster`, the namespace of each FissionTenant is served too.
  # With `static` it is not. Serving tenants takes a ClusterRole, as allNamespaces does.
  mode: static

# Namespace in which the pools of namespace `default` run, like Fission's functionNamespace. Empty for
# `default` itself.
functionNamespace: ''

# Let a Function refer to an Environment, Package, Secret or ConfigMap in another namespace, as Fission did
# before v1.24.
allowCrossNamespace: false

# A PodSpec that is merged into every pool pod. Where an Environment's own podspec sets the same field, the
# Environment wins. A container named `$runtime` stands for each Environment's runtime container. Write the
# PodSpec here, or give a file with --set-file podSpecPatch=FILE.
podSpecPatch: null

# Safety rules that Environments are allowed to break. Any of `hostNetwork`, `hostPID`, `hostIPC`, `hostPath`,
# `hostPort`, `probeHost`, `gitRepo`, `privileged`, `allowPrivilegeEscalation`, `capabilities`, `procMount`,
# `sysctls`, `seccomp`, `appArmor`, `seLinux`, `serviceAccountName`, `systemPriority`, `istio`.
allowUnsafe: []

istio:
  # Run pool pods in an Istio mesh. Each is then called through a Service, as sidecars require.
  enabled: false
  # Label pods for Istio's sidecar injection. A namespace's istio-injection or istio.io/rev label takes
  # precedence. This and `revision` apply to pool pods and the controller's pods.
  inject: false
  # Label pods for the sidecar of this Istio revision. The namespace's labels take precedence here too.
  revision: ''
  # Namespaces of Fission's routers. If set, Istio sends each pool pod's Service only to the sidecars there
  # and in the controller's namespace. Empty for the whole mesh.
  callerNamespaces: []

# Fission's HMAC signatures on calls from the router, to the fetchers and to the storage service.
signing:
  # Turn it off for routers before Fission v1.23, which do not sign. Anyone who can reach the controller can
  # then call any function.
  enabled: true
  # Name of the Secret with the signing key. A change to it takes effect without a restart. Fission's is
  # usually `fission-internal-auth`. If empty, the controller generates `warmpool-auth`.
  existingSecret: ''
  # Namespace of the Secret with the signing key. Empty for the controller's namespace.
  existingSecretNamespace: ''
  # What a pod's key to Fission's storage service is valid for: the pod's `namespace`, or the whole `cluster`.
  # Fission before v1.27 accepts only `cluster`.
  storageKeyScope: namespace

# For running beside an installation of Fission.
fission:
  # URL of Fission's own executor, such as http://executor.fission. Calls for functions that warmpool does not
  # serve are forwarded to it.
  forwardUrl: ''
  # URL of Fission's state service, such as http://statesvc.fission:8893. Set it if Fission's
  # functionState.enabled is on.
  stateUrl: ''
  # Which poolmgr functions to serve: `all`, or only those `selected` by fission.serveNamespaces or by their
  # warmpool/serve annotation.
  serve: all
  # Namespaces whose functions are served when fission.serve is `selected`.
  serveNamespaces: []
  # Publish each function's pods in a Service, so that Fission's router, from v1.26 on, makes warm calls
  # without asking the controller. Has no effect with istio.enabled.
  functionServices: false

# Each Environment has a pool: idle pods that are ready to load a function.
pools:
  # Fewest idle pods in a self-sizing pool. An Environment's warmpool/min-size annotation overrides it. Range:
  # 0 to 10000.
  minSize: 0
  # Most idle pods in a self-sizing pool. Above 0, every pool sizes itself to demand, starting from its
  # `poolsize`. An Environment's warmpool/max-size annotation overrides it. Range: 0 to 10000.
  maxSize: 0
  # Most idle pods in any one pool. No Environment or Function can raise it. 0 for no limit. Range: 0 to
  # 10000.
  sizeLimit: 0
  # Most pods, idle or specialized, for all the Environments of one namespace. 0 for no limit.
  namespacePodLimit: 0
  # imagePullPolicy of the Environments' runtime containers. One of `IfNotPresent`, `Always`, `Never`.
  pullPolicy: IfNotPresent
  # Set ownerReferences on pools' Deployments and functions' Services, so that Kubernetes deletes them with
  # their Environment or Function.
  ownerReferences: true
  # Hold the eviction of a pool pod until its functions have moved and its calls have ended.
  disruptionBudgets: true
  # Disk space that each idle pod may use to unpack, before any call, the archive that its pool is most likely
  # to need. 0 turns this off.
  stagingBudget: 512Mi

functionResources:
  # Apply a Function's spec.resources to its pods by resizing them in place. Needs Kubernetes 1.33 or later.
  # Off by default, because Fission's pool manager ignores the field and old Functions may have stale numbers
  # in it.
  enabled: false
  # CPU limit of a runtime container until its function has loaded, such as 2. It only raises a limit that the
  # container already has. Needs functionResources.enabled. Empty for none.
  loadCpuLimit: ''

# The sidecar container that loads a function into a pool pod.
fetcher:
  # Which fetcher is in fetcher.image: warmpool's (`builtin`) or Fission's (`fission`).
  kind: builtin
  # Empty for warmpool's own image. When it changes, idle pods are replaced and specialized pods keep serving.
  image: ''
  # Empty for image.pullPolicy. One of `IfNotPresent`, `Always`, `Never`.
  pullPolicy: ''
  # imagePullSecrets for the fetcher's image. They must exist in each pool's namespace.
  pullSecrets: []
  # Registries, as host or host:port, from which OCI packages may be pulled over plain HTTP.
  insecureRegistries: []
  # ServiceAccount of pool pods, which must exist in each pool's namespace. If empty, the controller uses
  # `fission-fetcher` where that exists, and elsewhere creates `warmpool-fetcher` with a Role and RoleBinding.
  # If you name one, the controller gets no RBAC permission to create those.
  serviceAccount: ''
  # Give the fetcher container the RuntimeDefault seccomp profile. Turn it off under OpenShift's `anyuid` SCC,
  # which admits only pods without a profile.
  seccomp: true
  # Only cpu and memory can be set. docs/installing.md has the measured use.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {}

controller:
  # One replica is the leader. The others are standbys, which forward calls to it. Range: 0 to 100.
  replicas: 2
  # Lowest level to log. One of `debug`, `info`, `warning`, `error`.
  logLevel: info
  # Watch Nodes, and move functions off those that are cordoned, tainted or not ready. This takes a
  # ClusterRole.
  watchNodes: true
  # Keys of the taints that say that a node is about to go.
  departureTaints: [karpenter.sh/disrupted, karpenter.sh/disruption, ToBeDeletedByClusterAutoscaler,
    cloud.google.com/impending-node-termination, aws-node-termination-handler/spot-itn,
    aws-node-termination-handler/asg-lifecycle-termination, aws-node-termination-handler/scheduled-maintenance,
    node.cloudprovider.kubernetes.io/shutdown, node.kubernetes.io/out-of-service]
  # How long the Lease lasts without renewal. If the leader crashes, a standby takes over after about this
  # long.
  leaseDuration: 10s
  # How long a specialized pod may go unused before it is deleted, if its Function sets no idletimeout.
  idleTimeout: 2m
  # How often to look for specialized pods that have passed their idle timeout.
  reaperInterval: 5s
  # How long a call may wait for a pod before it fails.
  podReadyTimeout: 5m
  # Timeout for loading a function. A Function's SpecializationTimeout can only raise it.
  specializationTimeout: 2m
  # How long a retiring pod may stay to finish its websockets and streams. It is also the longest that a pod
  # holds up its eviction, but for calls that began in that time.
  drainTimeout: 10m
  # How long the pod of a function's last crash or failed load is kept, so that its log can be read. 0s keeps
  # none.
  keepFailedPods: 1h
  # Most background loads to start per second. These are loads that no call waits for, such as those that
  # replace outdated pods.
  refreshRate: 5
  # How an edit of a Function takes effect, unless its warmpool/rollout annotation says otherwise.
  # `immediate`: the next call gets the new code. `safe`: the old pods serve until the new code has loaded,
  # and serve again if it fails to load, or fails on probation.
  rollout: immediate
  # How long new code of a `safe` function must serve before it is proven, and the old pods go.
  probation: 1m
  # Port of the routers' metrics, from which the controller learns which calls end in errors. 0 for none.
  # Range: 0 to 65535.
  routerMetricsPort: 8080
  # How long a Secret may be missing before the pods that hold it are retired.
  deletedSecretGrace: 5m
  # Most provisioned pods that one function can have. A function that asks for more gets this many. Range: 0
  # to 10000.
  maxProvisioned: 100
  # Most pods to keep loaded beyond what their functions ask for. They go to the idle functions whose callers
  # are likely to be saved the most waiting.
  keepWarm: 0
  # If a function is slow to load, load it just before its TimeTrigger fires.
  loadBeforeTimers: true
  # How often to read pods' CPU use from the Kubernetes metrics API.
  metricsInterval: 30s
  # How long a watch on the API server lasts before it is reopened. This limits how long a dead connection
  # goes unnoticed.
  watchTimeout: 1m
  # Most pods that one function may be loading, or waiting to get, at the same time. 0 for no limit.
  maxLoads: 64
  # Most calls that may wait for a pod. One function may use half of what the others leave free, and one
  # namespace three quarters. Further calls get a 429.
  maxWaiting: 4096
  # Memory use grows with the number of pods. There is no CPU limit, because throttling would slow cold
  # starts.
  resources:
    requests: {cpu: 100m, memory: 192Mi}
  # These five are the PodSpec's fields of the same names.
  nodeSelector: {}
  tolerations: []
  topologySpreadConstraints: []
  priorityClassName: ''
  # If empty, the replicas prefer to run on different nodes.
  affinity: {}
  # Extra labels and annotations for the pods.
  podLabels: {}
  podAnnotations: {}
  # Extra environment variables, written like a container's `env`.
  env: []

# The mutating admission webhook. Only pool pods pass through it.
webhook:
  # While every replica is down, no pool pod can be created. Range: 0 to 100.
  replicas: 2
  # Lowest level to log. One of `debug`, `info`, `warning`, `error`.
  logLevel: info
  # Port on which the API server calls the webhook, over TLS. The firewall of a private GKE cluster allows
  # only 443 and 10250 by default. Range: 1024 to 65535.
  port: 8443
  # Port of /metrics and the health probes. Range: 1024 to 65535.
  metricsPort: 8080
  # Turn it on if the control plane cannot reach pod IPs, as on EKS with an overlay network. Each replica then
  # needs its own node, with both ports free.
  hostNetwork: false
  # How long the API server waits for the webhook's answer. Range: 1 to 30.
  timeoutSeconds: 5
  certificate:
    # Who issues and rotates the certificate. `builtin`: the controller. `certManager`: cert-manager, with
    # issuerRef or else a CA that the chart sets up. `existing`: you do.
    source: builtin
    # How long a certificate that is issued for the webhook is valid. Ignored for `existing`. The last third
    # of it must be long enough for the kubelet to update a mounted Secret, which takes up to about two
    # minutes.
    lifetime: 8760h
    # For `existing`: your Secret, with tls.crt, tls.key and ca.crt.
    secretName: ''
    # For `certManager`: the {name, kind} of an Issuer or ClusterIssuer that fills in ca.crt.
    issuerRef: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  # These five are the PodSpec's fields of the same names.
  nodeSelector: {}
  tolerations: []
  topologySpreadConstraints: []
  priorityClassName: ''
  # If empty, the replicas prefer to run on different nodes.
  affinity: {}
  # Extra labels and annotations for the pods.
  podLabels: {}
  podAnnotations: {}
  # Extra environment variables, written like a container's `env`.
  env: []

# The securityContext of the chart's own pods, not of pool pods. On OpenShift, set runAsUser and runAsGroup to
# null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

# Create PodDisruptionBudgets for the controller and the webhook, so that node drains evict one replica of
# each at a time.
podDisruptionBudgets: true

# They take effect only where the network plugin enforces them.
networkPolicy:
  # Create NetworkPolicies for the controller and the webhook, and have the controller write one for pool pods
  # in each namespace that has a pool.
  enabled: true
  # NetworkPolicy peers that may call the controller and the functions. The default is Fission's router. A
  # podSelector needs a namespaceSelector, because anyone can copy a pod's labels.
  callers:
  - namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: fission}
    podSelector:
      matchLabels: {svc: router, application: fission-router}
  # NetworkPolicy peers that may read the controller's metrics, which name every team's functions. The default
  # is the namespaces in which monitoring usually runs.
  scrapers:
  - namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: In
        values: [monitoring, prometheus, observability, kube-system, istio-system, gmp-system,
          gke-gmp-system, openshift-user-workload-monitoring, cattle-monitoring-system]
  # Fission's namespace, if Fission's own networkPolicy.enabled is on. The chart then adds a policy there that
  # lets the controller forward calls to Fission's executor. Otherwise leave it empty: as the only policy on
  # the executor, it would block every other caller.
  fissionNamespace: ''

crds:
  # Create Fission's Environment, Function and Package CRDs where the cluster lacks them. The chart never
  # changes or deletes them afterwards. `helm template` cannot see the cluster, and so renders none.
  install: true

# OpenTelemetry's OTEL_* environment variables for the controller, which passes them on to the fetchers,
# except for credentials. For example: {OTEL_EXPORTER_OTLP_ENDPOINT: 'http://collector.tracing:4317'}
otel: {}

# The controller and the webhook serve /metrics, by default on port 8080.
monitoring:
  # Put the prometheus.io/* annotations on their pods, unless there is a ServiceMonitor.
  annotations: true
  # A ServiceMonitor for the Prometheus operator. Set `labels` to match its serviceMonitorSelector.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  # Alerts, as a PrometheusRule for the Prometheus operator. Set `labels` to match its ruleSelector.
  rules:
    enabled: false
    labels: {}
  # A dashboard, in a ConfigMap that Grafana's sidecar finds by these labels.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: '1'}

uninstall:
  # Run `warmpool cleanup` as a hook of `helm uninstall`. It stops the controllers and deletes what they
  # created.
  cleanup: true
  # Leave pools and specialized pods running, with their Services, ServiceAccount and keys, for a later
  # install to adopt.
  keepPods: false
  # How long the cleanup gives pods to finish their work. Range: 1 to 3600.
  gracePeriodSeconds: 10

# One release per namespace: its objects have fixed names. Unknown keys are refused.
# Durations are written as 90s, 1h30m or 365d.

# The image of the controller, the webhook and the built-in fetcher. None is published: build the Dockerfile.
image:
  repository: warmpool
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of pull Secrets in the release's namespace. Pool pods use fetcher.pullSecrets.
  pullSecrets: []

# Namespaces whose Environments and Functions are served. Each must exist, and gets a Role.
namespaces: [default]
# Serve every namespace instead, later ones too, with a ClusterRole. That includes reading every Secret.
allNamespaces: false
tenancy:
  # Fission's tenancy.mode. With `dynamic` or `cluster`, the namespace of each FissionTenant is served too, for as
  # long as it is one. That takes a ClusterRole, as allNamespaces does.
  mode: static
# Where the pools of namespace `default` run, as Fission's value of this name. Empty for `default` itself.
functionNamespace: ""
# Let a Function name another namespace's Environment, Package, Secret or ConfigMap, as before Fission v1.24.
allowCrossNamespace: false

# A bare PodSpec that is merged into every pool pod, under the Environment's own. The container name `$runtime`
# stands for each Environment's runtime. Give an object, or a whole file with --set-file podSpecPatch=FILE.
podSpecPatch:
# Safety rules that Environments may break: hostNetwork, hostPID, hostIPC, hostPath, serviceAccountName,
# privileged, allowPrivilegeEscalation, capabilities, istio.
allowUnsafe: []

istio:
  # Reach pool pods through Services, as sidecars require.
  enabled: false
  # Ask for a sidecar on the controllers and pool pods. A namespace's istio-injection or istio.io/rev label
  # comes first, here and for `revision`.
  inject: false
  # Ask for the sidecar of this revision.
  revision: ""
  # The namespaces of Fission's routers. If any is named, only their sidecars and the controllers' are sent the
  # Service of each pool pod. Empty for the whole mesh.
  callerNamespaces: []

# Fission's HMAC signing of calls from the router, to the fetchers and to the storage service.
signing:
  # Turn it off for routers before v1.23. Whoever reaches the controller can then call any function.
  enabled: true
  # Fission's Secret, usually fission-internal-auth. If empty, the controller generates `warmpool-auth`.
  existingSecret: ""
  # The namespace of existingSecret. Empty for the release's.
  existingSecretNamespace: ""
  # Reach of a pod's key to the storage service: `namespace`, or `cluster` for Fission before v1.27.
  storageKeyScope: namespace

# Running beside Fission's own executor.
fission:
  # That executor, such as http://executor.fission. It gets the calls for every function that we do not serve.
  forwardUrl: ""
  # Fission's state service, if its functionState.enabled is on: http://statesvc.fission:8893.
  stateUrl: ""
  # Which poolmgr functions to serve: `all`, or those `selected` by serveNamespaces or by the annotation
  # warmpool/serve.
  serve: all
  serveNamespaces: []
  # Publish pods in Services, so that routers from v1.26 on make warm calls without us. Off under Istio.
  functionServices: false

pools:
  # With maxSize above 0, every pool sizes itself between these numbers of idle pods and starts at `poolsize`.
  # An Environment's warmpool/min-size and warmpool/max-size annotations take precedence.
  minSize: 0
  maxSize: 0
  # Ceilings that no Environment or Function can raise: on the idle pods of one pool, and on all the pods, idle or
  # loaded, of one namespace. 0 for none.
  sizeLimit: 0
  namespacePodLimit: 0
  # Pull policy of runtime images.
  pullPolicy: IfNotPresent
  # Make pools and function Services dependents of their Environment or Function.
  ownerReferences: true
  # Give each pool a PodDisruptionBudget, which holds up a drain until the node's functions have moved.
  disruptionBudgets: true
  # Disk that each idle pod may fill with the unpacked archive that its pool is likeliest to need. 0 for none.
  stagingBudget: 256Mi

# A Function's own spec.resources, applied to its pods in place. Needs Kubernetes 1.33 or later.
functionResources:
  # Off by default, since Fission ignores the field and old Functions may carry stale figures.
  enabled: false
  # A higher CPU limit for runtimes until they are loaded, such as 2. Empty for none.
  loadCpuLimit: ""

# The sidecar that loads a function into a pool pod.
fetcher:
  # Whose fetcher `image` holds: `builtin` or `fission`.
  kind: builtin
  # Empty for our own image. A new fetcher image replaces idle pods and leaves specialized ones serving.
  image: ""
  # Empty for image.pullPolicy.
  pullPolicy: ""
  # Names of pull Secrets, which must exist in each pool's namespace.
  pullSecrets: []
  # Registries, as host or host:port, from which OCI packages may be pulled over plain HTTP.
  insecureRegistries: []
  # An account that exists in each pool's namespace. If empty, the controller uses `fission-fetcher` where that
  # exists and otherwise makes `warmpool-fetcher`, for which it is allowed to create accounts and Roles.
  serviceAccount: ""
  # Give it the RuntimeDefault seccomp profile. OpenShift's `anyuid` takes only pods that have none.
  seccomp: true
  # Only cpu and memory. Measured use is in docs/installing.md.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {}

controller:
  # One leads. The others keep warm caches and pass calls on.
  replicas: 2
  # debug, info, warning or error.
  logLevel: info
  # Move functions off cordoned nodes. It needs a ClusterRole to watch nodes.
  watchNodes: true
  # How long a silent leader keeps the Lease, which is about how long a crash interrupts calls.
  leaseDuration: 10s
  # Idle time before a specialized pod is removed, where its Function sets none.
  idleTimeout: 2m
  # How often to look for idle pods.
  reaperInterval: 5s
  # Longest wait of a call for a pod.
  podReadyTimeout: 5m
  # Least time that loading a function is given.
  specializationTimeout: 2m
  # Longest wait for a retiring pod's websockets and streams.
  drainTimeout: 10m
  # How long the pod of a function's last crash or failed load is kept for its log. 0s to keep none.
  keepFailedPods: 1h
  # Background loads started per second, such as replacements of outdated pods.
  refreshRate: 5
  # How an edit of a Function takes effect, where it has no warmpool/rollout annotation. `immediate`: the next
  # call gets the new code. `safe`: old pods serve until the new code has loaded, and for good if it fails to.
  rollout: immediate
  # Most provisioned pods for one function. A higher target is cut to this.
  maxProvisioned: 100
  # Load a function that is slow to load just before its TimeTrigger fires.
  loadBeforeTimers: true
  # How often to read CPU use from the metrics API.
  metricsInterval: 30s
  # Life of one watch, which bounds how long a dead one goes unnoticed.
  watchTimeout: 1m
  # Pods that one function may be loading or waiting for. 0 for no limit.
  maxLoads: 64
  # Calls that may wait. One function can take half of the free places, and one namespace three quarters.
  maxWaiting: 4096
  # Memory grows with the number of pods. A CPU limit would add its throttling to cold starts.
  resources:
    requests: {cpu: 100m, memory: 192Mi}
  # From here on, as in a PodSpec. With no affinity given, replicas prefer different nodes.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  # More environment variables, as in a container.
  env: []

webhook:
  # No pool pod can be created while every replica is down. Other pods never pass through it.
  replicas: 2
  logLevel: info
  # The control plane must reach the pods here. Private GKE clusters allow only 443 and 10250 by default.
  port: 8443
  # Of its probes and /metrics.
  metricsPort: 8080
  # For a control plane that cannot reach pod addresses, as on EKS with an overlay network. Each replica then
  # needs a node of its own, on which both ports are free.
  hostNetwork: false
  # The API server's wait for an answer, from 1 to 30.
  timeoutSeconds: 5
  certificate:
    # builtin: the controller issues and rotates it.
    # certManager: cert-manager does, from a CA that the chart sets up, or from issuerRef.
    # existing: you keep tls.crt, tls.key and ca.crt in secretName.
    source: builtin
    # Not for `existing`. The last third of it is the kubelets' time to hand over new files, which takes them
    # up to about two minutes.
    lifetime: 8760h
    secretName: ""
    # {name, kind} of an issuer that fills in ca.crt.
    issuerRef: {}
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  # As for the controller.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  env: []

# Of the chart's own pods. On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}

# A node drain takes one replica of each program at a time.
podDisruptionBudgets: true

# Ingress policies for the controllers, the webhook and pool pods.
networkPolicy:
  enabled: false
  # NetworkPolicy peers that may call the controller and the functions. By default, Fission's router. Always
  # name a namespace, since an Environment can give its pods any labels.
  callers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: fission}
      podSelector:
        matchLabels: {svc: router, application: fission-router}
  # If Fission's own networkPolicy.enabled is on, its namespace: we are then let in to its executor, for
  # forwarding. Otherwise leave it empty, since the first policy on a pod shuts everyone else out.
  fissionNamespace: ""

crds:
  # Create those of Fission's Environment, Function and Package kinds that the cluster lacks. They are never
  # changed or removed afterwards. `helm template` cannot see what is lacking, and so renders none.
  install: true

# OTEL_* variables for the controller, which passes all but credentials on to the fetchers. For example,
#   OTEL_EXPORTER_OTLP_ENDPOINT: http://collector.tracing:4317
otel: {}

# Both programs serve /metrics, by default on port 8080.
monitoring:
  # The prometheus.io/* pod annotations. Left out when there is a ServiceMonitor.
  annotations: true
  # These two need the Prometheus operator. `labels` are for its selectors.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

uninstall:
  # Run `warmpool cleanup` before `helm uninstall`. It stops the controllers and removes what they made.
  cleanup: true
  # Leave pools and specialized pods running, with their Services, account and keys, for a later install.
  keepPods: false
  # Seconds that pods get to finish their work.
  gracePeriodSeconds: 10

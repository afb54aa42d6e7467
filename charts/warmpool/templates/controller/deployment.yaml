{{- $component := list . "controller" -}}
{{- $own := .Values.controller -}}
{{- $fetcher := .Values.fetcher -}}
{{- $amounts := $fetcher.resources | default dict -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "warmpool.metadata" (list . "controller" "warmpool-controller") | nindent 2 }}
spec:
  {{- include "warmpool.rollout" $component | nindent 2 }}
  template:
    metadata:
      {{- $labels := merge (include "warmpool.labels" $component | fromYaml) (include "warmpool.meshLabels" . | fromJson) }}
      labels: {{- merge $labels $own.podLabels | toYaml | nindent 8 }}
      {{- $annotations := include "warmpool.podAnnotations" $component | fromJson }}
      {{- if .Values.istio.enabled }}
      {{- $annotations = merge (include "warmpool.meshAnnotations" . | fromJson) $annotations }}
      {{- end }}
      {{- /* An emptyDir would keep the cluster autoscaler from removing the node. */}}
      {{- $annotations = merge $annotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp") }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: warmpool-controller
      {{- include "warmpool.podSpec" $component | nindent 6 }}
      {{- include "warmpool.spread" $component | nindent 6 }}
      containers:
        - name: controller
          {{- include "warmpool.container" . | nindent 10 }}
          # -OO leaves out docstrings. Those of kubernetes-asyncio's generated code take 16 MB.
          command: [python3, -I, -OO, -m, warmpool]
          args:
            - controller
            {{- include "warmpool.admissionFlags" . | trim | nindent 12 }}
            {{- include "warmpool.flags" (dict
              "port" 8888
              "metrics-port" 8080
              "eviction-port" 8889
              "log-level" $own.logLevel
              "namespaces" (ternary list .Values.namespaces .Values.allNamespaces)
              "all-namespaces" .Values.allNamespaces
              "tenancy" (.Values.tenancy).mode
              "function-namespace" .Values.functionNamespace
              "allow-cross-namespace" .Values.allowCrossNamespace
              "watch-nodes" $own.watchNodes
              "departure-taints" $own.departureTaints
              "lease-duration" $own.leaseDuration
              "pool-ingress" (ternary (include "warmpool.poolIngress" . | fromYamlArray | toJson) "" (not (empty .Values.networkPolicy.enabled)))
              "fetcher" $fetcher.kind
              "fetcher-image" ($fetcher.image | default (include "warmpool.image" .))
              "fetcher-image-pull-policy" ($fetcher.pullPolicy | default .Values.image.pullPolicy)
              "fetcher-image-pull-secrets" $fetcher.pullSecrets
              "fetcher-cpu-request" (dig "requests" "cpu" "" $amounts | toString)
              "fetcher-memory-request" (dig "requests" "memory" "" $amounts)
              "fetcher-cpu-limit" (dig "limits" "cpu" "" $amounts | toString)
              "fetcher-memory-limit" (dig "limits" "memory" "" $amounts)
              "fetcher-service-account" $fetcher.serviceAccount
              "insecure-registries" $fetcher.insecureRegistries
              "fetcher-seccomp" $fetcher.seccomp
              "istio-caller-namespaces" .Values.istio.callerNamespaces
              "runtime-image-pull-policy" .Values.pools.pullPolicy
              "disable-owner-references" (not .Values.pools.ownerReferences)
              "disruption-budgets" .Values.pools.disruptionBudgets
              "rollout" $own.rollout
              "probation" $own.probation
              "router-metrics-port" $own.routerMetricsPort
              "deleted-secret-grace" $own.deletedSecretGrace
              "staging-budget" .Values.pools.stagingBudget
              "min-size" .Values.pools.minSize
              "max-size" .Values.pools.maxSize
              "pool-size-limit" .Values.pools.sizeLimit
              "namespace-pod-limit" .Values.pools.namespacePodLimit
              "max-provisioned" $own.maxProvisioned
              "keep-warm" $own.keepWarm
              "load-before-timers" $own.loadBeforeTimers
              "function-resources" (.Values.functionResources).enabled
              "load-cpu-limit" ((.Values.functionResources).loadCpuLimit | default "" | toString)
              "idle-timeout" $own.idleTimeout
              "reaper-interval" $own.reaperInterval
              "pod-ready-timeout" $own.podReadyTimeout
              "specialization-timeout" $own.specializationTimeout
              "drain-timeout" $own.drainTimeout
              "keep-failed-pods" $own.keepFailedPods
              "refresh-rate" $own.refreshRate
              "metrics-interval" $own.metricsInterval
              "watch-timeout" $own.watchTimeout
              "max-loads" $own.maxLoads
              "max-waiting" $own.maxWaiting
              "forward-url" .Values.fission.forwardUrl
              "state-url" .Values.fission.stateUrl
              "serve" .Values.fission.serve
              "serve-namespaces" .Values.fission.serveNamespaces
              "function-services" .Values.fission.functionServices
              "webhook-secret" (include "warmpool.tlsSecret" .)
              "webhook-service" "warmpool-webhook"
              "webhook-configuration" (include "warmpool.webhookConfiguration" .)
              "issue-certificate" (eq .Values.webhook.certificate.source "builtin")
              "certificate-lifetime" .Values.webhook.certificate.lifetime
            ) | trim | nindent 12 }}
            {{- if .Values.signing.enabled }}
            {{- include "warmpool.flags" (dict
              "auth-secret-name" (include "warmpool.authSecret" .)
              "auth-secret-namespace" .Values.signing.existingSecretNamespace
              "generate-auth-secret" (not .Values.signing.existingSecret)
              "storage-key-scope" .Values.signing.storageKeyScope
            ) | trim | nindent 12 }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            # Left alone, glibc raises this threshold, and network buffers then fragment a heap that never shrinks.
            - {name: MALLOC_MMAP_THRESHOLD_, value: "131072"}
            {{- range $name, $value := .Values.otel }}
            - {name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8888}
            - {name: metrics, containerPort: 8080}
            - {name: evictions, containerPort: 8889}
          {{- include "warmpool.lifecycle" "http" | nindent 10 }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: patch, mountPath: /etc/warmpool/patch, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- include "warmpool.patchVolume" . | nindent 8 }}
        - name: tmp # for /v2/debugInfo
          emptyDir: {}

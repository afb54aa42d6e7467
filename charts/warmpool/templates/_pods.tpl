{{/* The API server is in no mesh, and a sidecar would keep a hook's pod from ending. */}}
{{- define "warmpool.outsideMesh" -}}
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
{{- end }}

{{/* The labels that put the controllers in the mesh or keep them out, as JSON. `helm test` goes with them. */}}
{{- define "warmpool.meshLabels" -}}
{{- $labels := pick .Values.controller.podLabels "sidecar.istio.io/inject" "istio.io/rev" "istio.io/dataplane-mode" -}}
{{- if or .Values.istio.inject .Values.istio.revision }}{{ $_ := set $labels "sidecar.istio.io/inject" "true" }}{{ end -}}
{{- with .Values.istio.revision }}{{ $_ := set $labels "istio.io/rev" . }}{{ end -}}
{{ toJson $labels }}
{{- end }}

{{/* The controllers' annotations for Istio, as JSON. Each has the operator's own value merged in. */}}
{{- define "warmpool.meshAnnotations" -}}
{{- $given := .Values.controller.podAnnotations -}}
{{- $config := get $given "proxy.istio.io/config" | fromYaml -}}
{{- with $config.Error }}{{ fail (print "controller.podAnnotations: proxy.istio.io/config is not a map: " .) }}{{ end -}}
{{- /* A classic sidecar would end after 5 s, while its controller still hands over. */ -}}
{{- range $key, $value := dict "holdApplicationUntilProxyStarts" true "terminationDrainDuration" "20s" -}}
{{- if not (hasKey $config $key) }}{{ $_ := set $config $key $value }}{{ end -}}
{{- end -}}
{{- $own := dict "proxy.istio.io/config" (toJson $config) -}}
{{- /* The webhook is outside the mesh, and Prometheus scrapes the pod's address in plain text. */ -}}
{{- $key := "traffic.sidecar.istio.io/excludeInboundPorts" -}}
{{- $scraped := ternary "8080" "" (not (empty .Values.monitoring.serviceMonitor.enabled)) -}}
{{- $_ := set $own $key (list (get $given $key) $scraped "8889" | compact | join ",") -}}
{{ toJson $own }}
{{- end }}

{{/* What every pod of the chart has. Takes (list $ COMPONENT), and is placed as that component is. */}}
{{- define "warmpool.podSpec" -}}
{{- $ := first . -}}
enableServiceLinks: false
securityContext: {{- toYaml $.Values.podSecurityContext | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick (get $.Values (last .)) "nodeSelector" "tolerations" "priorityClassName" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "warmpool.container" -}}
image: {{ include "warmpool.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The rest take (list $ COMPONENT), and are what the two Deployments have in common. */}}
{{- define "warmpool.rollout" -}}
replicas: {{ (get (first .).Values (last .)).replicas }}
strategy:
  {{- if (get (first .).Values (last .)).hostNetwork }}
  # A new pod may have no node with its ports free until an old one has gone.
  rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  {{- else }}
  # An old pod goes only once a new one is ready, so a bad patch or image stalls the roll-out and nothing else.
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
selector:
  matchLabels: {{- include "warmpool.selector" . | nindent 4 }}
{{- end }}

{{- define "warmpool.podAnnotations" -}}
{{- $ := first . -}}
{{- $own := dict "warmpool/pod-spec-patch" (include "warmpool.patch" $) -}}
{{- if and $.Values.monitoring.annotations (not $.Values.monitoring.serviceMonitor.enabled) -}}
{{- $own = merge $own (dict "prometheus.io/scrape" "true" "prometheus.io/port" (include "warmpool.metricsPort" .) "prometheus.io/path" "/metrics") -}}
{{- end -}}
{{ merge $own (get $.Values (last .)).podAnnotations | toJson }}
{{- end }}

{{- define "warmpool.spread" -}}
{{- $values := get (first .).Values (last .) -}}
affinity:
  {{- if $values.affinity }}
  {{- toYaml $values.affinity | nindent 2 }}
  {{- else }}
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "warmpool.selector" . | nindent 14 }}
  {{- end }}
{{- with $values.topologySpreadConstraints }}
topologySpreadConstraints: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the name of the port that has the probes. */}}
{{- define "warmpool.lifecycle" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 1
  timeoutSeconds: 3
  failureThreshold: 180
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 2
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 10
  timeoutSeconds: 5
# Keeps serving until the nodes and the API server have stopped sending new connections here.
lifecycle:
  preStop:
    sleep: {seconds: 3}
{{- end }}

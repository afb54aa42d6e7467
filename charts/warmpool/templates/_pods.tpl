{{/* The API server is in no mesh, and a sidecar would keep a hook's pod from ending. */}}
{{- define "warmpool.outsideMesh" -}}
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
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
# An old pod goes only once a new one is ready, so a bad patch or image stalls the roll-out and nothing else.
strategy:
  rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
selector:
  matchLabels: {{- include "warmpool.selector" . | nindent 4 }}
{{- end }}

{{- define "warmpool.podAnnotations" -}}
{{- $ := first . -}}
{{- $own := dict "warmpool/pod-spec-patch" (include "warmpool.patch" $) -}}
{{- if and $.Values.monitoring.annotations (not $.Values.monitoring.serviceMonitor.enabled) -}}
{{- $own = merge $own (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080" "prometheus.io/path" "/metrics") -}}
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

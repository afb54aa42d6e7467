{{/* A NetworkPolicy peer: the release's pods that have these labels. Takes (list $ LABELS), as YAML. */}}
{{- define "warmpool.ownPeer" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote (first .).Release.Namespace }}}
  podSelector:
    matchLabels: {{- last . | nindent 6 }}
{{- end }}

{{- define "warmpool.controllerPeer" -}}
{{ include "warmpool.ownPeer" (list . (include "warmpool.selector" (list . "controller"))) }}
{{- end }}

{{/* An ingress rule. Takes (list PORT PEERS), and gives none without peers, since that would admit everyone. */}}
{{- define "warmpool.admit" -}}
{{- if last . -}}
- {ports: [{port: {{ first . }}}], from: {{ toJson (last .) }}}
{{- end }}
{{- end }}

{{/* Takes (list $ PORT). The fallback is the default, for values that were stored without this key. */}}
{{- define "warmpool.admitScrapers" -}}
{{- $names := list "monitoring" "prometheus" "observability" "kube-system" "istio-system" "gmp-system" "gke-gmp-system" "openshift-user-workload-monitoring" "cattle-monitoring-system" -}}
{{- $usual := dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $names)) -}}
{{ include "warmpool.admit" (list (last .) (dig "scrapers" (list (dict "namespaceSelector" $usual)) (first .).Values.networkPolicy)) }}
{{- end }}

{{/* Istio points a pod's prometheus.io/* annotations at its agent, which serves both sets of metrics. */}}
{{- define "warmpool.sidecarMetrics" -}}
{{- if .Values.istio.enabled }}{{ include "warmpool.admitScrapers" (list . 15020) }}{{ end }}
{{- end }}

{{/* The rules of the policy that the controller writes for pool pods. */}}
{{- define "warmpool.poolIngress" -}}
- ports: [{port: 8000}, {port: 8888}]
  from: {{- include "warmpool.controllerPeer" . | nindent 4 }}
{{ include "warmpool.admit" (list 8888 .Values.networkPolicy.callers) }}
{{ include "warmpool.sidecarMetrics" . }}
{{- end }}

{{- define "warmpool.controllerPeer" -}}
- namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
  podSelector:
    matchLabels: {{- include "warmpool.selector" (list . "controller") | nindent 6 }}
{{- end }}

{{/* Istio points a pod's prometheus.io/* annotations at its agent, which serves both sets of metrics. */}}
{{- define "warmpool.sidecarMetrics" -}}
{{- if .Values.istio.enabled }}- ports: [{port: 15020}]{{ end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $callers := .Values.networkPolicy.callers }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmpool.metadata" (list . "controller" "warmpool-controller") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "warmpool.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8888}]
      from:
        # Standbys, and `helm test`.
        - podSelector:
            matchLabels: {app.kubernetes.io/name: warmpool}
        {{- range $callers }}
        - {{ toJson . }}
        {{- end }}
    - ports: [{port: 8080}]
    {{- include "warmpool.sidecarMetrics" . | nindent 4 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-webhook") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "warmpool.selector" (list . "webhook") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # No selector can name the API server. The webhook itself calls nothing.
  ingress:
    - ports: [{port: {{ .Values.webhook.port }}}, {port: {{ include "warmpool.metricsPort" (list . "webhook") }}}]
{{- /* With allNamespaces, `namespaces` still says where to put these. */}}
{{- $listed := dict "Values" (dict "allNamespaces" false "namespaces" .Values.namespaces "functionNamespace" .Values.functionNamespace) }}
{{- range include "warmpool.poolNamespaces" $listed | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmpool.metadata" (list $ "pools" (print (include "warmpool.globalName" $) "-pools") .) | nindent 2 }}
spec:
  podSelector:
    matchExpressions:
      - {key: warmpool/pool, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}, {port: 8888}]
      from: {{- include "warmpool.controllerPeer" $ | nindent 8 }}
    {{- with $callers }}
    - ports: [{port: 8888}]
      from: {{ toJson . }}
    {{- end }}
    {{- include "warmpool.sidecarMetrics" $ | nindent 4 }}
{{- end }}
{{- with .Values.networkPolicy.fissionNamespace }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmpool.metadata" (list $ "controller" (print (include "warmpool.globalName" $) "-forwarding") .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {svc: executor}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8888}]
      from: {{- include "warmpool.controllerPeer" $ | nindent 8 }}
{{- end }}
{{- end }}

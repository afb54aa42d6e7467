{{- /* The controller writes the pools' policy, since not all of their namespaces are known here. */ -}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmpool.metadata" (list . "controller" "warmpool-controller") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "warmpool.selector" (list . "controller") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Standbys, and `helm test`.
    - ports: [{port: 8888}]
      from:
        {{- include "warmpool.controllerPeer" . | nindent 8 }}
        {{- include "warmpool.ownPeer" (list . (include "warmpool.selector" (list . "test"))) | nindent 8 }}
    {{- include "warmpool.admit" (list 8888 .Values.networkPolicy.callers) | nindent 4 }}
    # Evictions, which anyone can ask for through the webhook. That may be on a node's network.
    - ports: [{port: 8889}]
    # Its metrics name every team's functions.
    {{- include "warmpool.admitScrapers" (list . 8080) | nindent 4 }}
    {{- include "warmpool.sidecarMetrics" . | nindent 4 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-webhook") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "warmpool.selector" (list . "webhook") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # No selector can name the API server. The webhook's metrics name no team.
  ingress:
    - ports: [{port: {{ .Values.webhook.port }}}, {port: {{ include "warmpool.metricsPort" (list . "webhook") }}}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}, {port: 5353, protocol: UDP}]
    - ports: [{port: 8889}]
      to: {{- include "warmpool.controllerPeer" . | nindent 8 }}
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

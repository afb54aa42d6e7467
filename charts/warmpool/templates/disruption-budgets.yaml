{{- if .Values.podDisruptionBudgets }}
{{- range list "controller" "webhook" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "warmpool.metadata" (list $ . (print "warmpool-" .)) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "warmpool.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}

{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "warmpool.monitoringMetadata" (list . "warmpool-dashboard" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  warmpool.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}

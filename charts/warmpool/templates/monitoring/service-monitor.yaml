{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "warmpool.monitoringMetadata" (list $ "warmpool" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: warmpool}
  endpoints:
    - {port: http-metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}

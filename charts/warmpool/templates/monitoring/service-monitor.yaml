{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "warmpool.monitoringMetadata" (list $ "warmpool" .labels) | nindent 2 }}
spec:
  # The jobs are named for the Services, `warmpool` and `warmpool-webhook`, and the alerts count on that.
  selector:
    matchLabels: {app.kubernetes.io/name: warmpool}
  endpoints:
    - {port: http-metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}

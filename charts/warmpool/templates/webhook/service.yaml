apiVersion: v1
kind: Service
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-webhook") | nindent 2 }}
spec:
  selector: {{- include "warmpool.selector" (list . "webhook") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: http-metrics, port: 8080, targetPort: metrics}

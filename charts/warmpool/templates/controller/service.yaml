apiVersion: v1
kind: Service
metadata: {{- include "warmpool.metadata" (list . "controller" "warmpool") | nindent 2 }}
spec:
  selector: {{- include "warmpool.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
    # For network plugins whose policies need a Service's port to be the container's.
    - {name: http-direct, port: 8888, targetPort: http}
    - {name: http-metrics, port: 8080, targetPort: metrics}
    - {name: http-evictions, port: 8889, targetPort: evictions}
---
# A standby calls the leader's pod address, which sidecars know only through a headless Service. `helm test`
# finds the replicas here.
apiVersion: v1
kind: Service
metadata: {{- include "warmpool.metadata" (list . "peers" "warmpool-peers") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "warmpool.selector" (list . "controller") | nindent 4 }}
  ports:
    - {name: http, port: 8888}

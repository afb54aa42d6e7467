apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "warmpool.metadata" (list . "webhook" (include "warmpool.webhookConfiguration" .) "") | nindent 2 }}
  annotations:
    # AKS would rewrite the namespaceSelector, and Helm's next server-side apply would conflict with that.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: pods.warmpool.fission.io
    admissionReviewVersions: [v1]
    # The controller writes caBundle.
    clientConfig:
      service: {name: warmpool-webhook, namespace: {{ quote .Release.Namespace }}, path: /mutate, port: 443}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: warmpool/pool, operator: Exists}
    {{- with include "warmpool.poolNamespaces" . | fromJsonArray }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- else }}
    namespaceSelector: {}
    {{- end }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}

{{- define "warmpool.inPoolNamespaces" }}
{{- with include "warmpool.poolNamespaces" . | fromJsonArray }}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
{{- else }}
namespaceSelector: {}
{{- end }}
{{- end -}}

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
    {{- include "warmpool.inPoolNamespaces" . | trim | nindent 4 }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    sideEffects: None
    timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
{{- if dig "disruptionBudgets" true .Values.pools }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "warmpool.metadata" (list . "webhook" (include "warmpool.webhookConfiguration" .) "") | nindent 2 }}
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - name: evictions.warmpool.fission.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: warmpool-webhook, namespace: {{ quote .Release.Namespace }}, path: /evict, port: 443}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE], scope: Namespaced}
    {{- include "warmpool.inPoolNamespaces" . | trim | nindent 4 }}
    # An objectSelector would see the Eviction's labels, not the pod's.
    matchConditions:
      - name: pool-pod
        expression: request.name.startsWith("warmpool-")
      - name: not-a-replica
        expression: >-
          request.namespace != {{ quote .Release.Namespace }} || !request.name.matches("^warmpool-(controller|webhook)-")
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 15
{{- end }}

{{- define "warmpool.cleanupPoolRules" }}
- {apiGroups: [""], resources: [pods, services], verbs: [list, delete]}
- {apiGroups: [apps], resources: [deployments], verbs: [list, delete]}
- {apiGroups: [""], resources: [secrets], resourceNames: [warmpool-fetcher-keys], verbs: [list, delete]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [warmpool-pools], verbs: [list, delete]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [warmpool-fetcher], verbs: [list, delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], resourceNames: [warmpool-fetcher], verbs: [list, delete]}
{{- end }}

{{- define "warmpool.cleanupOwnRules" }}
- {apiGroups: [apps], resources: [deployments/scale], resourceNames: [warmpool-controller], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [secrets], resourceNames: [warmpool-auth, warmpool-webhook-tls], verbs: [list, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [warmpool], verbs: [list, delete]}
{{- end }}

{{- define "warmpool.cleanupClusterRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "warmpool.webhookConfiguration" . }}]
  verbs: [list, delete]
{{- if include "warmpool.clusterWide" . }}
{{- include "warmpool.cleanupPoolRules" . }}
{{- else }}
# To tell a namespace that is gone from one that is forbidden.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
{{- end }}
{{- end }}

{{- if .Values.uninstall.cleanup }}
{{- $everywhere := not (empty (include "warmpool.clusterWide" .)) }}
{{- $namespaces := ternary list (concat .Values.namespaces (include "warmpool.poolNamespaces" . | fromJsonArray) | uniq) $everywhere }}
{{- /* The account is no hook, since a hook's Role in a namespace that is gone would fail the uninstall. */}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "warmpool.metadata" (list . "cleanup" "warmpool-cleanup") | nindent 2 }}
{{- $to := dict "root" . "account" "warmpool-cleanup" }}
{{- $name := print (include "warmpool.globalName" .) ":cleanup" }}
{{- include "warmpool.grant" (merge (dict "name" $name "namespace" "" "rules" (include "warmpool.cleanupClusterRules" .)) $to) }}
{{- include "warmpool.grant" (merge (dict "name" (print $name "-own") "namespace" .Release.Namespace "rules" (include "warmpool.cleanupOwnRules" .)) $to) }}
{{- range $namespaces }}
{{- include "warmpool.grant" (merge (dict "name" $name "namespace" . "rules" (include "warmpool.cleanupPoolRules" $)) $to) }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "warmpool.metadata" (list . "cleanup" "warmpool-cleanup") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280 # a pod that cannot start fails the hook before Helm gives up
  template:
    metadata:
      labels:
        {{- include "warmpool.labels" (list . "cleanup") | nindent 8 }}
        {{- include "warmpool.outsideMesh" . | nindent 8 }}
    spec:
      restartPolicy: Never
      serviceAccountName: warmpool-cleanup
      {{- include "warmpool.podSpec" (list . "controller") | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "warmpool.container" . | nindent 10 }}
          args:
            - cleanup
            - --namespace={{ .Release.Namespace }}
            - {{ ternary "--all-namespaces" (print "--pool-namespaces=" (join "," $namespaces)) $everywhere }}
            - --grace-period={{ .Values.uninstall.gracePeriodSeconds }}
            {{- if .Values.uninstall.keepPods }}
            - --keep-pods
            {{- end }}
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
{{- end }}

{{- define "warmpool.watchedRules" }}
- {apiGroups: [fission.io], resources: [environments, functions, functionaliases, functionversions, packages], verbs: [get, list, watch]}
- {apiGroups: [fission.io], resources: [functions/status], verbs: [patch]}
{{- if dig "loadBeforeTimers" true .Values.controller }}
- {apiGroups: [fission.io], resources: [timetriggers], verbs: [list, watch]}
{{- end }}
# To notice a change in what a function has loaded. The contents are not kept.
- {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
# To answer a team's commands.
- {apiGroups: [""], resources: [configmaps], resourceNames: [warmpool-mailbox], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create, patch]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
{{- if not .Values.fetcher.serviceAccount }}
# For the fetcher's ServiceAccount. Kubernetes lets the controller grant only what it has itself.
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], resourceNames: [warmpool-fetcher], verbs: [get, patch]}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [fission-fetcher], verbs: [get]}
{{- end }}
{{- end }}

{{- define "warmpool.poolRules" }}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
# To tell a stuck ReplicaSet from a slow one, and replace it.
- {apiGroups: [apps], resources: [replicasets], verbs: [list, patch, delete]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
{{- if (.Values.functionResources).enabled }}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
{{- end }}
# A drain refuses a pod with no owner, so the Namespace owns those that have left their ReplicaSet.
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
# To remove those that release 0.2.0 made.
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [delete]}
# With the policies off, it only removes the one that it wrote before.
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [warmpool-pools], verbs: [list, watch, delete]}
{{- if .Values.networkPolicy.enabled }}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [warmpool-pools], verbs: [update]}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create]}
{{- end }}
{{- if .Values.signing.enabled }}
# The fetchers' derived keys. `create` cannot be limited to a name.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [warmpool-fetcher-keys], verbs: [patch]}
{{- end }}
{{- if not .Values.fetcher.serviceAccount }}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
{{- end }}
{{- end }}

{{- define "warmpool.ownRules" }}
{{- $secret := include "warmpool.tlsSecret" . | quote }}
{{- $issues := eq .Values.webhook.certificate.source "builtin" }}
# To take a silent replica out of its Service.
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [warmpool], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ $secret }}], verbs: [list, watch{{ if $issues }}, patch{{ end }}]}
{{- if or $issues (and .Values.signing.enabled (not .Values.signing.existingSecret)) }}
- {apiGroups: [""], resources: [secrets], verbs: [create]}
{{- end }}
{{- end }}

{{- define "warmpool.signingRules" }}
- {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "warmpool.authSecret" . | quote }}], verbs: [get, list, watch]}
{{- end }}

{{- define "warmpool.clusterRules" }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "warmpool.webhookConfiguration" . }}]
  verbs: [list, watch, patch]
{{- if .Values.controller.watchNodes }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
{{- if and (include "warmpool.clusterWide" .) (not .Values.allNamespaces) }}
- {apiGroups: [fission.io], resources: [fissiontenants], verbs: [list, watch]}
# To remove what we made from a namespace that is no longer a tenant.
{{- if not .Values.fetcher.serviceAccount }}
- {apiGroups: [""], resources: [serviceaccounts], resourceNames: [warmpool-fetcher], verbs: [delete]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], resourceNames: [warmpool-fetcher], verbs: [delete]}
{{- end }}
- {apiGroups: [""], resources: [secrets], resourceNames: [warmpool-fetcher-keys], verbs: [delete]}
{{- end }}
{{- if include "warmpool.clusterWide" . }}
{{- include "warmpool.watchedRules" . }}
{{- include "warmpool.poolRules" . }}
{{- end }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "warmpool.metadata" (list . "controller" "warmpool-controller") | nindent 2 }}

{{- $to := dict "root" . "account" "warmpool-controller" }}
{{- $name := include "warmpool.globalName" . }}
{{- include "warmpool.grant" (merge (dict "name" $name "namespace" "" "rules" (include "warmpool.clusterRules" .)) $to) }}
{{- include "warmpool.grant" (merge (dict "name" (print $name ":leader") "namespace" .Release.Namespace "rules" (include "warmpool.ownRules" .)) $to) }}
{{- if .Values.signing.enabled }}
{{- include "warmpool.grant" (merge (dict "name" (print $name ":signing") "namespace" (include "warmpool.authNamespace" .) "rules" (include "warmpool.signingRules" .)) $to) }}
{{- end }}
{{- if not (include "warmpool.clusterWide" .) }}
{{- $pools := include "warmpool.poolNamespaces" . | fromJsonArray }}
{{- range concat .Values.namespaces $pools | uniq }}
{{- $rules := print (include "warmpool.watchedRules" $) (ternary (include "warmpool.poolRules" $) "" (has . $pools)) }}
{{- include "warmpool.grant" (merge (dict "name" $name "namespace" . "rules" $rules) $to) }}
{{- end }}
{{- end }}

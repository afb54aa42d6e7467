{{- /*
A dry run needs the right to create pods, and a probe the signing key, so the account lasts only as long as the
test. All these objects have the pod's name, since `helm test --logs` takes each of them for a pod.
*/ -}}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" -}}
{{- $namespace := include "warmpool.poolNamespaces" . | fromJsonArray | first | default .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "warmpool.metadata" (list . "test" "warmpool-test") | nindent 2 }}
  annotations: {{- toYaml $hook | nindent 4 }}
{{- $rules := dict $namespace `- {apiGroups: [""], resources: [pods], verbs: [create]}` }}
{{- $key := "" }}
{{- if .Values.signing.enabled }}
{{- $place := include "warmpool.authNamespace" . }}
{{- $key = print $place "/" (include "warmpool.authSecret" .) }}
{{- $read := printf `- {apiGroups: [""], resources: [secrets], resourceNames: [%q], verbs: [get]}` (include "warmpool.authSecret" .) }}
{{- $_ := set $rules $place (print (get $rules $place) "\n" $read) }}
{{- end }}
{{- range $place, $granted := $rules }}
{{- include "warmpool.grant" (dict "root" $ "account" "warmpool-test" "name" "warmpool-test" "namespace" $place "annotations" $hook "rules" $granted) }}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "warmpool.metadata" (list . "test" "warmpool-test") | nindent 2 }}
    {{- range $key, $value := include "warmpool.meshLabels" . | fromJson }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
  annotations:
    sidecar.istio.io/nativeSidecar: "true"
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  serviceAccountName: warmpool-test
  {{- include "warmpool.podSpec" (list . "controller") | nindent 2 }}
  containers:
    - name: test
      {{- include "warmpool.container" . | nindent 6 }}
      command:
        - python3
        - -c
        - {{ .Files.Get "files/selftest.py" | quote }}
        - {{ quote $namespace }}
        - {{ quote .Release.Namespace }}
        - {{ quote $key }}
      resources: {{- toYaml .Values.controller.resources | nindent 8 }}

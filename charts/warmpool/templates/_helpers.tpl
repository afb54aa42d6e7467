{{/* Names an object outside the release's namespace, where releases must not collide. */}}
{{- define "warmpool.globalName" -}}
warmpool-{{ .Release.Namespace }}
{{- end }}

{{/* Webhooks are called in the order of their names, and this one sorts before istio-sidecar-injector. */}}
{{- define "warmpool.webhookConfiguration" -}}
fission-warmpool-{{ .Release.Namespace }}
{{- end }}

{{- define "warmpool.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "warmpool.tlsSecret" -}}
{{- $certificate := .Values.webhook.certificate -}}
{{ get (dict "builtin" "warmpool-webhook-tls" "certManager" "warmpool-webhook-issued" "existing" $certificate.secretName) $certificate.source }}
{{- end }}

{{- define "warmpool.authSecret" -}}
{{ .Values.signing.existingSecret | default "warmpool-auth" }}
{{- end }}

{{- define "warmpool.authNamespace" -}}
{{ .Values.signing.existingSecretNamespace | default .Release.Namespace }}
{{- end }}

{{/* The namespaces that pools run in, as a JSON list. Empty if that may be any. */}}
{{- define "warmpool.poolNamespaces" -}}
{{- $found := list -}}
{{- range ternary .Values.namespaces list (empty (include "warmpool.clusterWide" .)) -}}
{{- $found = append $found (ternary ($.Values.functionNamespace | default .) . (eq . "default")) -}}
{{- end -}}
{{ $found | uniq | toJson }}
{{- end }}

{{/* Takes (list $ COMPONENT), as do the next ones. */}}
{{- define "warmpool.selector" -}}
app.kubernetes.io/name: warmpool
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "warmpool.labels" -}}
{{ include "warmpool.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ COMPONENT NAME), and optionally a namespace; "" for an object that has none. */}}
{{- define "warmpool.metadata" -}}
name: {{ index . 2 | quote }}
{{- with ternary (last .) (first .).Release.Namespace (eq (len .) 4) }}
namespace: {{ quote . }}
{{- end }}
labels:
  {{- include "warmpool.labels" . | nindent 2 }}
{{- end }}

{{/* Takes a map of flags, and leaves out the empty ones. */}}
{{- define "warmpool.flags" -}}
{{- range $flag, $value := . }}
{{- if kindIs "slice" $value }}{{ $value = join "," $value }}{{ end }}
{{- if kindIs "float64" $value }}{{ $value = int64 $value }}{{ end }}
{{- if and (not (kindIs "invalid" $value)) (ne (toString $value) "") }}
- {{ printf "--%s=%v" $flag $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Both programs get these, so that the controller knows which stamp is current. */}}
{{- define "warmpool.admissionFlags" -}}
{{- include "warmpool.flags" (dict
  "pod-spec-patch" "/etc/warmpool/patch/patch.yaml"
  "enable-istio" .Values.istio.enabled
  "istio-inject" .Values.istio.inject
  "istio-revision" .Values.istio.revision
  "allow-unsafe" .Values.allowUnsafe
) }}
{{- end }}

{{- define "warmpool.patch" -}}
{{- if kindIs "string" .Values.podSpecPatch }}{{ .Values.podSpecPatch }}{{ else }}{{ toYaml (.Values.podSpecPatch | default dict) }}{{ end -}}
{{- end }}

{{/*
The patch is an annotation of the pod template, not a ConfigMap. So a new one rolls the pods, and while a bad one
stalls the roll-out, the old ReplicaSet can still make pods with the patch that it has.
*/}}
{{- define "warmpool.patchVolume" -}}
- name: patch
  downwardAPI:
    items:
      - {path: patch.yaml, fieldRef: {fieldPath: "metadata.annotations['warmpool/pod-spec-patch']"}}
{{- end }}

{{/* Takes (list $ NAME LABELS). */}}
{{- define "warmpool.monitoringMetadata" -}}
{{- $metadata := include "warmpool.metadata" (list (first .) "monitoring" (index . 1)) | fromYaml -}}
{{ merge $metadata (dict "labels" (last .)) | toYaml }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "warmpool.metricsPort" -}}
{{ (get (first .).Values (last .)).metricsPort | default 8080 }}
{{- end }}

{{/* Writes a duration as cert-manager stores it, such as 1h0m0s, so that a GitOps tool sees no drift. */}}
{{- define "warmpool.storedDuration" -}}
{{- $seconds := 0.0 -}}
{{- range regexFindAll "[0-9.]+[a-z]+" . -1 -}}
{{- $unit := get (dict "ms" 0.001 "s" 1 "m" 60 "h" 3600) (regexFind "[a-z]+" .) -}}
{{- $seconds = addf $seconds (mulf (regexFind "[0-9.]+" .) $unit) -}}
{{- end -}}
{{ duration (int64 $seconds) }}
{{- end }}

{{/* Not empty if the controller works in namespaces that are not known at install. */}}
{{- define "warmpool.clusterWide" -}}
{{- if or .Values.allNamespaces (ne ((.Values.tenancy).mode | default "static") "static") }}true{{ end -}}
{{- end }}

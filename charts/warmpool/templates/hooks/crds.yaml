{{- /*
As hooks, they are no part of the release: no upgrade, roll-back or uninstall touches them, even after Fission
has replaced them with its own. Without a cluster every lookup is empty, kube-system's too.
*/ -}}
{{- if and .Values.crds.install (lookup "v1" "Namespace" "" "kube-system") }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Values that are each valid, but not together. */ -}}
{{- with .Values }}
{{- if and .fission.forwardUrl .signing.enabled (not .signing.existingSecret) }}
{{- fail "fission.forwardUrl cannot be used with a generated signing Secret, which Fission does not know: set signing.existingSecret, or signing.enabled=false" }}
{{- end }}
{{- if and .signing.existingSecretNamespace (not .signing.existingSecret) }}
{{- fail "signing.existingSecretNamespace needs signing.existingSecret" }}
{{- end }}
{{- if and (eq .fission.serve "selected") (not .fission.forwardUrl) }}
{{- fail "fission.serve=selected needs fission.forwardUrl, for the functions that are not selected" }}
{{- end }}
{{- if not (or .allNamespaces .namespaces) }}
{{- fail "namespaces is empty: name one, or set allNamespaces" }}
{{- end }}
{{- range .fission.serveNamespaces }}
{{- if not (or (include "warmpool.clusterWide" $) (has . $.Values.namespaces)) }}
{{- fail (printf "fission.serveNamespaces has %s, which is not in namespaces" .) }}
{{- end }}
{{- end }}
{{- if and (eq .fetcher.kind "fission") (not .fetcher.image) }}
{{- fail "fetcher.kind=fission needs fetcher.image" }}
{{- end }}
{{- if and .pools.maxSize (gt (int .pools.minSize) (int .pools.maxSize)) }}
{{- fail "pools.minSize is above pools.maxSize" }}
{{- end }}
{{- if and (or .istio.inject .istio.revision) (not .istio.enabled) }}
{{- fail "istio.inject and istio.revision need istio.enabled" }}
{{- end }}
{{- if eq (toString .webhook.port) (include "warmpool.metricsPort" (list $ "webhook")) }}
{{- fail "webhook.port and webhook.metricsPort must differ" }}
{{- end }}
{{- with .webhook.certificate }}
{{- if ne (eq .source "existing") (not (empty .secretName)) }}
{{- fail "webhook.certificate.source=existing and webhook.certificate.secretName go together" }}
{{- end }}
{{- if and .issuerRef (ne .source "certManager") }}
{{- fail "webhook.certificate.issuerRef needs webhook.certificate.source=certManager" }}
{{- end }}
{{- if and (eq .source "certManager") (contains "d" .lifetime) }}
{{- fail "webhook.certificate.lifetime: cert-manager takes hours, not days" }}
{{- end }}
{{- end }}
{{- if .networkPolicy.enabled }}
{{- range $name, $peers := pick .networkPolicy "callers" "scrapers" }}
{{- range $peers }}
{{- if and (hasKey . "podSelector") (not (or (.namespaceSelector).matchLabels (.namespaceSelector).matchExpressions)) }}
{{- fail (printf "networkPolicy.%s: a podSelector needs a namespaceSelector that names its namespace, since anyone can copy a pod's labels" $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq (get .controller.podLabels "svc") "executor" }}
{{- fail "controller.podLabels: svc=executor would put the controllers behind Fission's own Service" }}
{{- end }}
{{- end }}
{{- if and (.Values.functionResources).loadCpuLimit (not (.Values.functionResources).enabled) }}
{{- fail "functionResources.loadCpuLimit needs functionResources.enabled" }}
{{- end }}

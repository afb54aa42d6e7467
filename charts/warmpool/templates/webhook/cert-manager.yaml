{{- $certificate := .Values.webhook.certificate }}
{{- if eq $certificate.source "certManager" }}
{{- if not $certificate.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: warmpool CA
  duration: 87600h0m0s
  secretName: warmpool-ca
  # With the same key, a renewed CA still vouches for the certificate in use.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: warmpool-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-ca") | nindent 2 }}
spec:
  ca: {secretName: warmpool-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-webhook") | nindent 2 }}
spec:
  dnsNames: [warmpool-webhook.{{ .Release.Namespace }}.svc]
  duration: {{ include "warmpool.storedDuration" $certificate.lifetime }}
  secretName: {{ include "warmpool.tlsSecret" . }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {{ $certificate.issuerRef | default (dict "kind" "Issuer" "name" "warmpool-ca") | toJson }}
{{- end }}

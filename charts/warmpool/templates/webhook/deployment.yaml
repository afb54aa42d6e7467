{{- $component := list . "webhook" -}}
{{- $own := .Values.webhook -}}
{{- $metricsPort := include "warmpool.metricsPort" $component -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "warmpool.metadata" (list . "webhook" "warmpool-webhook") | nindent 2 }}
spec:
  {{- include "warmpool.rollout" $component | nindent 2 }}
  template:
    metadata:
      {{- $labels := merge (include "warmpool.labels" $component | fromYaml) (include "warmpool.outsideMesh" . | fromYaml) }}
      labels: {{- merge $labels $own.podLabels | toYaml | nindent 8 }}
      annotations: {{ include "warmpool.podAnnotations" $component }}
    spec:
      automountServiceAccountToken: false
      {{- if $own.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "warmpool.podSpec" $component | nindent 6 }}
      {{- include "warmpool.spread" $component | nindent 6 }}
      containers:
        - name: webhook
          {{- include "warmpool.container" . | nindent 10 }}
          args:
            - webhook
            {{- include "warmpool.admissionFlags" . | trim | nindent 12 }}
            {{- include "warmpool.flags" (dict
              "port" $own.port
              "metrics-port" $metricsPort
              "log-level" $own.logLevel
              "controller-url" (printf "http://warmpool.%s.svc:8889" .Release.Namespace)
              "tls-cert" "/etc/warmpool/tls/tls.crt"
              "tls-key" "/etc/warmpool/tls/tls.key"
            ) | trim | nindent 12 }}
          {{- with $own.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ $own.port }}}
            - {name: metrics, containerPort: {{ $metricsPort }}}
          {{- include "warmpool.lifecycle" "metrics" | nindent 10 }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: patch, mountPath: /etc/warmpool/patch, readOnly: true}
            - {name: tls, mountPath: /etc/warmpool/tls, readOnly: true}
      volumes:
        {{- include "warmpool.patchVolume" . | nindent 8 }}
        # Not optional: the kubelet retries a missing Secret within seconds, but an optional one only each minute.
        - name: tls
          secret: {secretName: {{ include "warmpool.tlsSecret" . | quote }}}

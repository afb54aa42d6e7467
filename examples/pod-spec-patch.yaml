# An operator's patch: a bare PodSpec that the webhook merges into every pool pod.
#   warmpool webhook --pod-spec-patch examples/pod-spec-patch.yaml ...
# Give the controller the same file.
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - {key: dedicated, operator: Equal, value: functions, effect: NoSchedule}
securityContext:
  seccompProfile: {type: RuntimeDefault}

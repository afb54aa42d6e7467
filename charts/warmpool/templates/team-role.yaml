# Bound in one namespace, it allows `warmpool status`, `explain`, `top`, `wait` and `logs` for the functions there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "warmpool.metadata" (list . "team" (print (include "warmpool.globalName" .) ":team") "") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [warmpool-mailbox], verbs: [get, create, patch, delete]}
  - {apiGroups: [fission.io], resources: [functions], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}

# The function that docs/functions.md ships. Fission's builder installs its requirements.txt.
kind: ArchiveUploadSpec
name: hours
include: [hours/*]
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hours
  namespace: default
spec:
  environment: {name: python, namespace: default}
  source: {type: url, url: "archive://hours"}
  buildcmd: build
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hours
  namespace: default
  annotations:
    warmpool/rollout: safe
    warmpool/check: /
spec:
  environment: {name: python, namespace: default}
  package:
    packageref: {name: hours, namespace: default}
    functionName: main.main
  functionTimeout: 10
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy:
      ExecutorType: poolmgr

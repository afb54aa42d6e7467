# One function and what it needs. The image is built from examples/runtime; the local cluster has it already.
apiVersion: fission.io/v1
kind: Environment
metadata:
  name: python
  namespace: default
spec:
  version: 3
  poolsize: 2
  runtime:
    image: warmpool-python
---
apiVersion: fission.io/v1
kind: Package
metadata:
  name: hello
  namespace: default
spec:
  environment: {name: python, namespace: default}
  deployment:
    type: literal
    # def main():
    #     return "Hello, world!\n"
    literal: ZGVmIG1haW4oKToKICAgIHJldHVybiAiSGVsbG8sIHdvcmxkIVxuIgo=
---
apiVersion: fission.io/v1
kind: Function
metadata:
  name: hello
  namespace: default
spec:
  environment: {name: python, namespace: default}
  package:
    packageref: {name: hello, namespace: default}
    functionName: hello.main
  InvokeStrategy:
    StrategyType: execution
    ExecutionStrategy:
      ExecutorType: poolmgr

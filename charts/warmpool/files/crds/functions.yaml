# The fields of Fission's Function that warmpool reads, for clusters without Fission. Others are kept as written.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: functions.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: Function
    listKind: FunctionList
    plural: functions
    singular: function
    shortNames: [fn]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Environment, type: string, jsonPath: .spec.environment.name}
        - {name: Package, type: string, jsonPath: .spec.package.packageref.name}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                environment:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                package:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    packageref:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        namespace: {type: string}
                        name: {type: string}
                        resourceversion: {type: string}
                    functionName: {type: string}
                secrets:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      namespace: {type: string}
                      name: {type: string}
                configmaps:
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      namespace: {type: string}
                      name: {type: string}
                InvokeStrategy:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    ExecutionStrategy:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        ExecutorType: {type: string}
                        SpecializationTimeout: {type: integer}
                functionTimeout: {type: integer}
                idletimeout: {type: integer}
                concurrency: {type: integer}
                requestsPerPod: {type: integer}
                onceOnly: {type: boolean}
                retainPods: {type: integer}
                streaming: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              # Helm and Flux take a Function that has no status yet for one that is done.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer}

# The fields of Fission's Environment that warmpool reads, for clusters without Fission. Others are kept as written.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: environments.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: Environment
    listKind: EnvironmentList
    plural: environments
    singular: environment
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Image, type: string, jsonPath: .spec.runtime.image}
        - {name: Poolsize, type: integer, jsonPath: .spec.poolsize}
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
                version: {type: integer}
                poolsize: {type: integer}
                runtime:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    image: {type: string}
                    container: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    podspec: {type: object, x-kubernetes-preserve-unknown-fields: true}
                resources: {type: object, x-kubernetes-preserve-unknown-fields: true}
                allowedFunctionsPerContainer: {type: string}
                allowAccessToExternalNetwork: {type: boolean}
                terminationGracePeriod: {type: integer}
                keeparchive: {type: boolean}
                imagepullsecret: {type: string}

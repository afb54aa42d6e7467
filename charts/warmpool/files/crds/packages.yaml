# The fields of Fission's Package that warmpool reads, for clusters without Fission. Others are kept as written.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packages.fission.io
spec:
  group: fission.io
  scope: Namespaced
  names:
    kind: Package
    listKind: PackageList
    plural: packages
    singular: package
    shortNames: [pkg]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Build, type: string, jsonPath: .status.buildstatus}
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
                deployment:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type: {type: string}
                    literal: {type: string}
                    url: {type: string}
                    checksum:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        type: {type: string}
                        sum: {type: string}
                    oci: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                buildstatus: {type: string}
                buildlog: {type: string}

# As `fission spec init` writes it. The uid marks the objects that belong to these specs.
apiVersion: fission.io/v1
kind: DeploymentConfig
name: hours
uid: 6f1d7c0e-3b52-4c8a-9a44-2e5b8d1f7a30

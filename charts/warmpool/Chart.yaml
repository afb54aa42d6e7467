apiVersion: v2
name: warmpool
description: "A pool manager for Fission: warm pods, fast cold starts, nothing leaked"
type: application
version: 0.3.0
appVersion: 0.3.0
# Kubernetes' own preStop sleep is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [fission, serverless, executor]

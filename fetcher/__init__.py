"""The sidecar that puts a function into its pod and has the runtime load it."""

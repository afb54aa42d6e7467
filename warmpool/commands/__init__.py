"""The operator's commands. They need only a kubeconfig."""

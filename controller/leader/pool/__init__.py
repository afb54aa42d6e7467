"""The Kubernetes objects behind a pool: its Deployment, ServiceAccount, signing keys and Services."""

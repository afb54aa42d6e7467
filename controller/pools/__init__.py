"""The Kubernetes objects behind a pool: its Deployment, its fetchers' account and keys, and Services."""

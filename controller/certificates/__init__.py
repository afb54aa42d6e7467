"""The webhook's serving certificate: what to issue and when, and keeping it in the cluster."""

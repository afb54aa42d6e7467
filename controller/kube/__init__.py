"""Talking to the API server: requests, watched caches and work queues."""

"""Pools, specialization, the function-service cache and the executor API."""

"""Admission of pool pods. It needs nothing but the request, and has no API access."""

"""The I/O for functions: their calls, their stored specs, and their status."""

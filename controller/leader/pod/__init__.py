"""The I/O for pods: writes to them, and orders to their fetchers."""

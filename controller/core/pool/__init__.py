"""The idle pods of one Environment: how many it keeps, which of them go, and what they unpack ahead."""

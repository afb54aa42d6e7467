"""One pod: its phases, the functions in it and their leases, and what must be written to it."""

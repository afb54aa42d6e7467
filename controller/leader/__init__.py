"""The I/O around `core`, which only the leader does.

`election` wins the Lease, and `leadership` runs one `term` for each time that it does. In a term, `allocator`
answers calls, `specializer` calls fetchers, `pod_reconciler` writes to pods, `function_reconciler` follows
Functions, `conditions` writes their status, and `periodic` does what is due by the clock.
"""

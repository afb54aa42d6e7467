"""The I/O around `core`, which only the leader does.

`election` wins the Lease, and `leadership` runs one `term` for each time that it does. In a term, `broker`
answers calls, `loader` calls fetchers, `writer` writes to pods, `functions` follows Functions, and `chores`
does what is due by the clock.
"""

"""The I/O around `core`, which only the leader does.

`election` wins the Lease, and `leadership` runs one `term` for each time that it does. A term's workers are
in `pod`, `function` and `pool`, and in `periodic`. They apply events to the state by way of its `context`.
"""

"""Two controllers under load and a seeded series of faults, judged from outside.

`world` is what is under test, and `traffic` calls it. `failovers`, `rivals`, `troubles` and `bad_code` hold
the faults. `judge`, `contents` and `limits` look at what the pods and the callers saw, and `run` puts it all
together. docs/testing.md has the results.
"""

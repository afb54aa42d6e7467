"""Two controllers under load and a seeded series of faults, judged from outside.

`world` is what is under test, `traffic` calls it, `failovers` and `troubles` hold the faults, `judge` looks
at what the pods and the callers saw, and `run` puts them together. docs/reliability.md has the results.
"""

"""PodSpecs as raw JSON: their types, their merge, and what an Environment may put into one."""

"""The `warmpool` command."""

__version__ = "0.2.0"

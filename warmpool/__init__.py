"""The `warmpool` command."""

__version__ = "0.3.0"

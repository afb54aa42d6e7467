"""One function: how many pods it needs, which it keeps or replaces, and why it is stuck."""

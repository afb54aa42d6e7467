"""One handler for each thing that can happen. It takes the state and the time, and `settle` follows it."""

"""What an operator sees: `journal` notes what happens, and `metrics`, `events` and `status` show it."""

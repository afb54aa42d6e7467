"""What an operator sees: `recorder` notes what happens, and `metrics`, `events` and `status` show it."""

"""Workers for nodes that leave or go silent."""

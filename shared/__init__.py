"""What two or more of the programs need."""

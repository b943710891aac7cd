"""Reading and checking what a person has filled in."""

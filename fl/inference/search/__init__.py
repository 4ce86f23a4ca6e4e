"""The search for the simplest part of a GP's kernel that explains the rows."""

"""The calls of a turn, from their plans to their results."""

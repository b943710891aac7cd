"""Who is asking, and whether their request is let in."""

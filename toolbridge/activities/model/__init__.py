"""The model's turn, and the hooks that prepare it."""

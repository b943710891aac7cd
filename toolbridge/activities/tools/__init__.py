"""Attempts at a call, their keys, and learning what became of them."""

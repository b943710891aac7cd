"""Prices, and what a turn cost."""

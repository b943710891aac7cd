"""Reviewing a call for a person, and checking the approval that comes back."""

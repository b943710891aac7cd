"""Declaring, describing and validating tools."""

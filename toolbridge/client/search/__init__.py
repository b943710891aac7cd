"""Finding runs and requests in Temporal's visibility store."""

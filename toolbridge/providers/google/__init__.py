"""Google's wire format, and the two ways to send it."""

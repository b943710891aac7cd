"""Drawing pages from the templates."""

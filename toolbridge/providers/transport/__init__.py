"""HTTP and event streams, which all wire formats share."""

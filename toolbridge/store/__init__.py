"""What is kept in `TOOLBRIDGE_STORE`, since Temporal is no place for it."""

"""One adapter per wire format. Importing this package loads no vendor SDK."""

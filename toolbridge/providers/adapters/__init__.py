"""One adapter per wire format. Each loads its vendor's SDK, so `Model` imports them only when needed."""

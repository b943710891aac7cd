"""Photos and PDFs: what they are, and how large a model may be sent them."""

"""Getting a turn from a model, and the transcript that it reads."""

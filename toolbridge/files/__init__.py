"""Files that people and tools send: what each is, and what a model can be given of it."""

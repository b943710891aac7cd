"""Everything that does I/O or runs user code on behalf of a run."""

"""Reading one run, whether or not a worker is up."""

"""What every activity needs in order to run an application's code."""

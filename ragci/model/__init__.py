"""Cases, traces and runs, with their stored formats."""

"""Files, git, threads and secrets."""

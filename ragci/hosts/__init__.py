"""GitLab and GitHub: comments on a change, and the CI files that `init` writes."""

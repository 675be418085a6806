"""Successive halving and extrapolation. Nothing here knows where a job runs."""

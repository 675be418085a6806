"""Puts results into words once, and renders them in each format."""

"""Pairs a run with a baseline and decides."""

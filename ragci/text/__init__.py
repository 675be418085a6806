"""Finds one text in another."""

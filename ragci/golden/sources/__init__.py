"""Reads the question sets that other tools and spreadsheets write."""

"""Puts questions to a pipeline and scores what comes back."""

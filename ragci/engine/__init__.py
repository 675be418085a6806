"""Asks a pipeline the questions of a dataset, and scores its replies."""

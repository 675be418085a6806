"""Calls to language models: structured, logged, cached and capped in cost."""

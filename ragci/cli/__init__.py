"""Turns words and flags into overrides, and outcomes into exit codes."""

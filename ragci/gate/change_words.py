"""The plot of intervals, for sweeps."""

from ragci.gate.view import intervals

__all__ = ["intervals"]

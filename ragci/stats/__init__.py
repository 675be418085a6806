"""Statistics. This package knows only numbers."""

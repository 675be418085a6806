"""Has a model write candidate questions."""

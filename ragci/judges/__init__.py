"""Judges: models that grade answers, and the checks of whether to believe them."""

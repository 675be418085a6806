"""Golden sets: finding their passages, grouping, importing and checking them."""

# @package _global_
# How few chunks are enough: the fewest that lose nothing against the current settings.
metrics:
  # It sees every chunk, so that none is dropped for free.
  primary: recall@all
sweep:
  goal: cost
  policy: grid
  space:
    adapter.query.top_k: [1, 2, 3, 5, 8, 12, 20]

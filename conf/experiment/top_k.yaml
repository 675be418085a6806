# @package _global_
# How few chunks are enough. More never score lower, so read the cheapest of the ties.
metrics:
  primary: recall@20
sweep:
  policy: grid
  space:
    adapter.query.top_k: [1, 2, 3, 5, 8, 12, 20]

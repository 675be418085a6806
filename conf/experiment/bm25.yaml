# @package _global_
# BM25's term-frequency saturation and length normalisation.
metrics:
  primary: ndcg@10
sweep:
  space:
    adapter.index.k1: [0.6, 0.9, 1.2, 1.6, 2.0]
    adapter.index.b: [0.3, 0.5, 0.75, 1.0]

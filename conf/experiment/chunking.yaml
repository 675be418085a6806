# @package _global_
# Chunk size and overlap at an equal context budget. At a fixed k the biggest chunks always win.
metrics:
  primary: coverage@2000chars
adapter:
  query:
    # Enough of the smallest chunks to fill the budget.
    top_k: 30
sweep:
  space:
    adapter.index.chunk_size: [200, 400, 600, 800, 1200, 1600]
    adapter.index.overlap: [0, 50, 150]

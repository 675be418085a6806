# Any key can also be set on the command line: ragci gate adapter.query.top_k=3
# `ragci gate --help` lists the keys.
adapter:
  file: ragci_adapter.py
corpus:
  path: tests/corpus
golden:
  path: tests/golden.jsonl
metrics:
  primary: recall@5
gate:
  # The smallest drop that may block a merge.
  min_effect: 0.02

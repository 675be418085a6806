adapter:
  file: pipeline.py
  index:
    chunk_size: 400
    overlap: 0
  query:
    top_k: 3
corpus:
  path: docs
golden:
  path: golden.jsonl
metrics:
  primary: recall@3

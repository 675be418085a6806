adapter:
  file: pipeline.py
  index:
    chunk_tokens: 80
  query:
    top_k: 3
    cutoff: 0.1
corpus:
  path: docs
golden:
  path: golden.jsonl
metrics:
  primary: recall@3

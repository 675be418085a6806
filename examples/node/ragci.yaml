adapter:
  command: [node, search.mjs]
  index:
    chunk_words: 50
  query:
    top_k: 3
corpus:
  path: docs
golden:
  path: golden.jsonl
metrics:
  primary: recall@3

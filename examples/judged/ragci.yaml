config_dir: evals
judge: [correctness, faithfulness, whole_sentences]
llm:
  max_cost: 2
adapter:
  index:
    chunk_size: 200
  query:
    top_k: 3
corpus:
  path: docs
golden:
  path: golden.jsonl
metrics:
  primary: correctness
  names: [recall@3, token_f1]
gate:
  require_calibration: true

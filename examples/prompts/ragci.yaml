adapter:
  file: pipeline.py
  query:
    top_k: 5
    prompt: prompts/thorough.txt
    model: gpt-4o
    # USD for a million tokens. Check them against your own price list.
    prices:
      gpt-4o: {input: 2.5, output: 10}
      gpt-4o-mini: {input: 0.15, output: 0.6}
corpus:
  path: docs
golden:
  path: golden.jsonl
metrics:
  primary: answer_recall
runner:
  max_cost: 1
sweep:
  space:
    adapter.query.prompt: [prompts/brief.txt, prompts/thorough.txt]
    adapter.query.model: [gpt-4o, gpt-4o-mini]

path: tests/golden.jsonl

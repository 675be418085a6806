adapter:
  url: ${oc.env:SEARCH_URL,http://127.0.0.1:8321}/search
  headers:
    Authorization: Bearer ${oc.env:SEARCH_TOKEN}
  request:
    q: $question
    limit: $top_k
    match: $match
  chunks: "results[].{doc_id: page, text: snippet}"
  query:
    top_k: 3
    match: any
corpus:
  path: docs
golden:
  path: golden.jsonl
metrics:
  primary: recall@3

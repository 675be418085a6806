_target_: ragci.adapters.replay.Replay
path: null
index: {}
query:
  top_k: null

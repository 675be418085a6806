_target_: ragci.adapters.python.from_file
file: ragci_adapter.py
name: null
index: {}
query:
  top_k: 10

_target_: ragci.adapters.python.from_file
file: ragci_adapter.py
name: null
index: {}
query:
  # `declared` is what the adapter's decorator says.
  top_k: ${oc.select:declared.top_k,10}

"""The pipelines that ragci can run."""

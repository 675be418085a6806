"""`ragci explain`: why questions fail today."""

"""`ragci explain`: why questions fail today, found by experiment, and what to try first."""

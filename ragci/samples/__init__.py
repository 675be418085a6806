"""The small data sets that ship with ragci."""

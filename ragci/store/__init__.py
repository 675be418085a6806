"""Every file that ragci reads or writes."""

"""Label files, read and written, and which image each entry is about."""

"""`mine` and `embed`: a search whose results go into a folder, with no workspace."""

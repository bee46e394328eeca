"""`mine`, `embed` and `explore`: a search whose results go into a folder, with no workspace."""

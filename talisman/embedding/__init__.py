"""Region embedders, and the store that keeps their vectors."""

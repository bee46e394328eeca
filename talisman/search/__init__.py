"""Evidence in, ranked and explained picks out."""

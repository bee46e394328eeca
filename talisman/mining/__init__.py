"""From stored vectors and known labels to a table of picks."""

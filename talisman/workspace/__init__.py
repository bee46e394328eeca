"""A workspace's settings, files and DVC pipeline."""

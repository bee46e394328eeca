"""Images and their boxes, as tables."""

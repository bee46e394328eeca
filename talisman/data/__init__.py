"""Tables of images and boxes, targets, and splits."""

"""Image and video files: finding them, decoding them, and their sidecars."""

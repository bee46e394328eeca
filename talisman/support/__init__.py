"""Plumbing that knows nothing of images: errors, files, locks, progress and registries."""

"""Similarity, SMI functions and baselines: arrays in, picks out."""

"""Benchmarks. Each is a module to run from the checkout, and resumes where it stopped."""

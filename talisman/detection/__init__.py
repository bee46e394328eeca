"""Detectors and their training, whatever the framework."""

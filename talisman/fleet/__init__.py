"""Selecting nightly from an inbox, with people labelling the picks."""

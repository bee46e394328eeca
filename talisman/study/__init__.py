"""Comparing strategies on a labelled dataset, with an oracle in place of people."""

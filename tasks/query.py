"""Settle what a fleet looks for."""

from talisman.fleet.examples import settle_examples

run = settle_examples

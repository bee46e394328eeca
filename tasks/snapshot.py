"""Scan a fleet's inbox, and copy out its ledger's present state."""

from talisman.fleet.snapshot import take_snapshot

run = take_snapshot

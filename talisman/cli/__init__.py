"""The `talisman` command."""

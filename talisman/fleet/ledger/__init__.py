"""Every batch, pick, label and model of a fleet: the one thing that cannot be made again."""

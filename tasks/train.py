"""Train the detector on everything labelled so far."""

from talisman.workspace.training import train

run = train

"""Fill the store with what one selection reads."""

from talisman.workspace.selecting import embed

run = embed

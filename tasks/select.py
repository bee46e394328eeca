"""Pick the images to label next."""

from talisman.workspace.selecting import select

run = select

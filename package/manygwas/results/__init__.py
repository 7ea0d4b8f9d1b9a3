"""The results folder: writing it, and reading it back without torch."""

"""Saving, autosave and recovery."""

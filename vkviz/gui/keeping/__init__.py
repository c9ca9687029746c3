"""Saving, and the copies that survive a kill."""

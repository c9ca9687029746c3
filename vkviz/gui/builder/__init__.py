"""Editing a graph in the app: its commands, and the gestures and forms that give them."""

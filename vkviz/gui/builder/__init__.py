"""Editing a graph in the app: its history, the gestures and forms that change it, and keeping it safe."""

"""What the panels are made of. Nothing here knows the app's state."""

"""The app's state and the actions that change it. Nothing here touches the window."""

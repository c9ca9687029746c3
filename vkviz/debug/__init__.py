"""The headless debugger that the app, the command line and scripts all use."""

"""One file for each panel. A panel draws from the shared state, and acts through the controller."""

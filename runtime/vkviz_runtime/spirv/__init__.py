"""Read what a user's compiled shader declares, and settle what it asks of the device."""

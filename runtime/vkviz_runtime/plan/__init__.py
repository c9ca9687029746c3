"""Graph -> Plan. Nothing here needs a device."""

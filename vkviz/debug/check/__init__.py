"""What would fail on a device or in ExecuTorch, found without running anything."""

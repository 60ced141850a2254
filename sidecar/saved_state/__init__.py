"""What a sidecar keeps for the next one, whether that replaces it or starts after it."""

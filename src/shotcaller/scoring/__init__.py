"""Records of what was scored, and the metrics."""

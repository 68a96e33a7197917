"""What each command does. Wiring only."""

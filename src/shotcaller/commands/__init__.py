"""One function for each command: settings in, records out."""

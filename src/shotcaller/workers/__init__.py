"""Runs work here or on a launcher's workers, and knows nothing of models."""

"""Sweeps and selections."""

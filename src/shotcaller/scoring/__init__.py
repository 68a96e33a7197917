"""Metrics, tallies and intervals, and the versions of the rules that they follow."""

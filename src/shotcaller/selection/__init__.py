"""Policies that decide which run to do next, and when to stop."""

"""Bytes to records, with one parser for each format. Nothing here knows what a task is."""

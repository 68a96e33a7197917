"""Sentence encoders, in the folders that sentence-transformers reads and writes."""

"""What a run is, its identities, and what can be refused before a model loads."""

"""Everything that learns a task: the only package that knows models."""

"""Examples, tasks and suites, and where they come from."""

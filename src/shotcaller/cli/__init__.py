"""The command line: the only place that sees a Hydra config."""

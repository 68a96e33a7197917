"""Hydra's composition and validation: the only place that sees a DictConfig."""

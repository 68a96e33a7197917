"""Few-shot tasks from tables, by the rules of Chan et al. (2022)."""

from shotcaller.tasks.tables.settings import TableSettings

__all__ = ["TableSettings"]

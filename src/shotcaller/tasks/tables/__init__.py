"""Few-shot tasks from tables, by the rules of Chan et al. (2022)."""

from shotcaller.tasks.tables.conversion import read_table_tasks
from shotcaller.tasks.tables.settings import TableSettings

__all__ = ["TableSettings", "read_table_tasks"]

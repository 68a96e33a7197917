"""Few-shot tasks from tables, by the rules of Chan et al. (2022)."""

from shotcaller.data.tables.conversion import read_table_tasks
from shotcaller.data.tables.settings import TableSettings

__all__ = ["TableSettings", "read_table_tasks"]

"""The user's own tasks: JSON Lines, JSON, CSV, TSV, Excel, Parquet and YAML tasks."""

from shotcaller.data.files.reading import read_eval_tasks, read_train_tasks
from shotcaller.data.files.settings import FileSettings

__all__ = ["FileSettings", "read_eval_tasks", "read_train_tasks"]

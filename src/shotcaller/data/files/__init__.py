"""The user's own tasks: JSON Lines, JSON, CSV, TSV, Excel, Parquet and YAML tasks."""

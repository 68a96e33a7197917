"""The report: one page, with its tables and figures as files."""

"""Few-shot tasks from tables, by the rules of Chan et al. (2022)."""

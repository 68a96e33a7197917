"""Fine-tuning with Lightning, and choosing the checkpoint on the Dev tasks."""

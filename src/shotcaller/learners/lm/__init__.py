"""A prompted or fine-tuned language model."""

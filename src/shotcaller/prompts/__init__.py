"""From examples to tokens: one code path for training and evaluation."""

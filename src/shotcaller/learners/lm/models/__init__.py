"""Loading causal language models, and scoring and generating on a shared prefix."""

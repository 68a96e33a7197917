"""Find the best few-shot learner, and how sure that is, in as few runs as possible."""

# @package _global_
# What `make run` does: which model and wording read reviews best, and does fine-tuning beat them?
defaults:
  - override /suite: single

suite:
  root: examples/reviews/reviews.csv
  files: {metric: accuracy}
prompt: {k: 4}
trainer: {max_epochs: 0}
tracking: {experiment: reviews}

hydra:
  sweeper:
    params:
      # Each file of ../entry is one candidate.
      +entry: >-
        distilgpt2-question, distilgpt2-it-was,
        flan-t5-small-question, flan-t5-small-it-was,
        pythia-14m-fine-tuned

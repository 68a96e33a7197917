# @package _global_
# The model, the tasks and the rows of docs/study.md.
defaults:
  - override /model: distilgpt2
  - override /suite: class_to_class

suite:
  root: ${oc.env:STUDY_DATA}/metaicl
  only_present: true
  # Training tasks of the setting that have short inputs.
  dev:
    - ade_corpus_v2-classification
    - emotion
    - glue-cola
    - glue-sst2
    - google_wellformed_query
    - sms_spam
    - trec
    - tweet_eval-irony
eval: {max_rows: 32}
tracking: {experiment: study}

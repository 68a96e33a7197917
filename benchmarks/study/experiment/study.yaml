# @package _global_
# Which fine-tuning data makes pythia-14m the best few-shot learner? See docs/study.md.
defaults:
  - override /suite: metaicl

suite:
  root: ${oc.env:STUDY_DATA}/metaicl
  dev:
    - ade_corpus_v2-classification
    - blimp-anaphor_number_agreement
    - blimp-ellipsis_n_bar_2
    - crows_pairs
    - emotion
    - glue-cola
    - glue-sst2
    - google_wellformed_query
    - kilt_fever
    - mc_taco
    - numer_sense
    - sms_spam
    - social_i_qa
    - superglue-wic
    - trec
    - tweet_eval-irony
train_data: {max_tasks: 10, max_rows: 10, on_leak: drop}
eval: {max_dev_rows: 40}
selector: {tolerance: 0.005, max_runs: 24, keep_leaders: 2}
tracking: {experiment: study}

hydra:
  sweeper:
    params:
      +source: untuned,software_docs,wikipedia,nlp

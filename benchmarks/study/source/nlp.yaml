# @package _global_
candidate: NLP tasks
train_data:
  name: metaicl
  hold_out_dev: true
  # Train tasks that are neither a Dev task nor drawn from the same text as one.
  tasks:
    - boolq
    - hate_speech_offensive
    - hatexplain
    - imdb
    - liar
    - onestop_english
    - piqa
    - proto_qa
    - race-high
    - race-middle
    - squad-no_context
    - squad-with_context
    - superglue-multirc
    - superglue-wsc
    - tweet_eval-emoji
    - tweet_eval-emotion
    - tweet_eval-offensive
    - tweet_eval-sentiment
    - tweet_eval-stance_abortion
    - tweet_eval-stance_hillary
    - web_questions

# @package _global_
candidate: Wikipedia
train_data:
  name: tables
  path: ${oc.env:STUDY_DATA}/tables/wikipedia

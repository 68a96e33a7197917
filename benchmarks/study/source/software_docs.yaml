# @package _global_
candidate: software documentation
train_data:
  name: tables
  path: ${oc.env:STUDY_DATA}/tables/software_docs

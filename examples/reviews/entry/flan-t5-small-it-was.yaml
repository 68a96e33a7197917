# @package _global_
candidate: flan-t5-small, "It was"
model: {name: google/flan-t5-small}
prompt:
  template: "{input} It was"
  labels: {negative: terrible, positive: great}
  separator: space

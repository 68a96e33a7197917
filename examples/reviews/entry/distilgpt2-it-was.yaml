# @package _global_
candidate: distilgpt2, "It was"
model: {name: distilbert/distilgpt2}
prompt:
  template: "{input} It was"
  labels: {negative: terrible, positive: great}
  separator: space

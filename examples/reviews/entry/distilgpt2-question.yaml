# @package _global_
candidate: distilgpt2, question
model: {name: distilbert/distilgpt2}
prompt:
  template: "{input}\nIs this review positive or negative?"

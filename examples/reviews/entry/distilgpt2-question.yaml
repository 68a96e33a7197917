# @package _global_
candidate: distilgpt2, asked a question
model: {name: distilbert/distilgpt2}
prompt:
  template: "{input}\nIs this review positive or negative?"

# @package _global_
candidate: flan-t5-small, asked a question
model: {name: google/flan-t5-small}
prompt:
  template: "{input}\nIs this review positive or negative?"

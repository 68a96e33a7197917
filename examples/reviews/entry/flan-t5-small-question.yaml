# @package _global_
candidate: flan-t5-small, question
model: {name: google/flan-t5-small}
prompt:
  template: "{input}\nIs this review positive or negative?"

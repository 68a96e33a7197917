# @package _global_
candidate: pythia-14m, fine-tuned
model: {name: EleutherAI/pythia-14m}
prompt: {template: "Review: {input}\nSentiment:", k: 0}
train_data: {name: suite}
trainer: {max_epochs: 5, batch_size: 12}
optim: {lr: 1.0e-4}

# The other models inherit these keys.
name: EleutherAI/pythia-14m  # a Hub id or a folder
kind: auto  # lm, tfidf, embedding, encoder, nli or your own learner; auto goes by the model's files
revision: null  # a branch, tag or commit on the Hub
run: null  # the id of a logged run, whose checkpoint is used instead
precision: auto  # float32 or bf16; auto is TF32 on a GPU that has it, and else float32
device: auto  # cpu, cuda, cuda:N or mps
token_budget: null  # tokens in one scoring pass, which bounds the memory; null suits the device
arguments: null  # the learner's own keywords; see docs/learners.md

# The other models inherit these keys.
name: EleutherAI/pythia-14m  # a Hub id or a folder
revision: null  # a branch, tag or commit on the Hub
run: null  # the id of a logged run, whose checkpoint is used instead
precision: auto  # float32 or bf16; auto is bf16 on a GPU where a probe finds it harmless
device: auto  # cpu, cuda, cuda:N or mps
token_budget: null  # tokens in one scoring pass, which bounds the memory; null suits the device

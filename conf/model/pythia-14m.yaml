# The other models inherit these keys.
name: EleutherAI/pythia-14m  # a Hub id or a folder
kind: auto  # lm, tfidf, embedding, encoder, nli, served or your own learner; auto goes by the model's files
revision: null  # a branch, tag or commit on the Hub; of a served model, any text that tells it apart
run: null  # the id of a logged run, whose checkpoint is used instead
precision: auto  # float32 or bf16; auto is TF32 on a GPU that has it, and else float32
device: auto  # cpu, cuda, cuda:N or mps
token_budget: null  # tokens in one scoring pass, which bounds the memory; null suits the device, and a CUDA device that runs out halves it
arguments: null  # the learner's own keywords; see docs/learners.md
# Of model=served alone; see docs/served.md.
base_url: null  # the server's address, as in http://127.0.0.1:8080/v1
api_key_env: null  # the name of the variable that holds its key
concurrency: 8  # the most requests at once, from each worker
input_price: null  # of a million tokens read, in any one currency
output_price: null  # of a million tokens written

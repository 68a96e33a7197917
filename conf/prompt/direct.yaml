# The other prompts inherit these keys.
method: direct  # direct, channel or pmi
k: 16  # demonstrations
demonstrations: random  # or nearest: each query's k most similar training rows, with the nearest last
encoder: sentence-transformers/all-MiniLM-L6-v2  # which finds the nearest; a Hub id or a folder
narrow: auto  # true offers a query only the labels of its nearest rows; auto does if it has more than 20 options
separator: newline  # or space, which the papers use for plain GPT-2
overflow: drop_demos  # when a prompt is too long; cut_left is MetaICL's own, and much slower
window: 1024  # tokens in a prompt; of an encoder-decoder, without the answer
example_tokens: auto  # an input loses its end so that its example fits; null is the window, and auto is null on your own data, else 256
instruction: null  # text before the demonstrations; the system message under a chat template
template: null  # wraps every input, as in "Review: {input}\nSentiment:"
labels: null  # the word shown and scored for each label, as in {neg: terrible, pos: great}
balanced: auto  # true takes each label in turn, cover shows each once at least; auto is cover on your own data, else false
chat: false  # true uses the model's chat template, and auto does if it has one

# The other prompts inherit these keys.
method: direct  # direct, channel or pmi
k: 16  # demonstrations
separator: newline  # or space, which the papers use for plain GPT-2
overflow: drop_demos  # when a prompt is too long; cut_left is MetaICL's own, and much slower
window: 1024  # tokens in a prompt
example_tokens: 256  # an input is cut at its end so that its example fits in this

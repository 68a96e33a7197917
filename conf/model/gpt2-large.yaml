defaults: [pythia-14m, _self_]

name: openai-community/gpt2-large

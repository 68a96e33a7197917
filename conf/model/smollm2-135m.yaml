defaults: [pythia-14m, _self_]

name: HuggingFaceTB/SmolLM2-135M

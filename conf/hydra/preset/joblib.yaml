# @package hydra.launcher
n_jobs: -1  # workers; -1 is one for each trainer.devices GPUs, or with no GPU, cores

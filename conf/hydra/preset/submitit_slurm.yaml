# @package hydra.launcher
name: shotcaller
array_parallelism: 8  # jobs at once, and so the size of a selection's batches
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
max_num_timeout: 20  # requeues after a timeout; those after pre-emption are not counted
stderr_to_stdout: true

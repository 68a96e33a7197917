# @package hydra.launcher
name: shotcaller
array_parallelism: 8  # jobs in Slurm's queue at once
gpus_per_node: null  # null is trainer.devices, if the partition has GPUs or model.device is cuda
cpus_per_task: 4
mem_gb: 16
timeout_min: 240
max_num_timeout: 20  # requeues after a timeout; those after pre-emption are not counted
stderr_to_stdout: true

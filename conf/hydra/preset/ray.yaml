# @package hydra.launcher
ray:
  init:
    address: null  # of a running cluster; null is RAY_ADDRESS, or else a new one on this machine
    include_dashboard: false
    log_to_driver: false  # the command shows each job's own log
    logging_level: error
  remote:
    num_cpus: null  # for each job; null is trainer.devices
    num_gpus: null  # null is trainer.devices, if the cluster has GPUs or model.device is cuda
    max_retries: 2  # new starts of a job whose worker died
    max_calls: 0  # a worker with GPUs stays for the next job too

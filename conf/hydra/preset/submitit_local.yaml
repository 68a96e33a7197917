# @package hydra.launcher
name: shotcaller
cpus_per_task: null  # cores for each job, which sets how many run at once; null is as for joblib
timeout_min: 10080
stderr_to_stdout: true

uri: null  # a server, a database or a folder; null is MLFLOW_TRACKING_URI, or else ./mlruns
experiment: shotcaller  # the MLflow experiment, within which runs are reused and compared
reuse: true  # false repeats a run that is already logged
patience_seconds: 3600  # how long a run waits for a server that has gone away

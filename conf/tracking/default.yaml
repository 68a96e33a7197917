uri: null  # a server, a database or a folder; null is MLFLOW_TRACKING_URI, or else ./mlruns
experiment: shotcaller
reuse: true  # false repeats a run that is already logged

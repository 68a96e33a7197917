"""joblib, submitit and Ray, as a `Launcher`."""

"""The only place that knows MLflow."""

from collections.abc import Mapping

# MLflow takes seconds to import this when it first opens a database.
SQL_STORE_MODULE = "mlflow.store.tracking.sqlalchemy_store"
# MLflow takes these settings only from the environment.
_MLFLOW_DEFAULTS = {
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # Its own retries block for four minutes; client.py does the waiting instead.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


def with_our_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment for a process of Shotcaller's own, in which MLflow sends no telemetry.

    A program that only calls Shotcaller keeps its environment: see client.py.
    """
    return {**_MLFLOW_DEFAULTS, **environment, "MLFLOW_DISABLE_TELEMETRY": "true"}

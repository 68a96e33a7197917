"""The SQL store, which MLflow takes seconds to import when it first opens a database.

A process that forks runs imports this, so that its children need not.
"""

import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

"""Runs on disk: MLflow tracking, Orbax checkpoints and artifacts. Nothing here does mathematics."""

import os

FORMAT = 2
"""The version of checkpoints, artifacts and tags. Raise it when older code would misread them."""

# MLflow reads these when it is imported or first used.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
# By default an absent server is retried for minutes.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
# A pooled connection would go on writing to a database that has since been moved or deleted.
os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")

# Where gcl logs. gcl reads the first of $GCL_MLFLOW_CONFIG, ./mlflow.yaml and $GCL_HOME/mlflow.yaml.

# An MLflow server or database. Empty means $GCL_HOME/mlflow.db. MLFLOW_TRACKING_URI overrides this.
tracking_uri:

# Where a new experiment keeps plots and models. Empty means $GCL_HOME/mlartifacts, or a server's own choice.
artifact_root:

experiment: gcl

# Added to every run.
tags: {}

"""Who may use the MLflow server of `gcl up`. That server imports this, and nothing else does."""

import hmac
import os
from typing import Any

from flask import request
from mlflow.server.auth import authenticate_request_basic_auth, make_basic_auth_response
from werkzeug.datastructures import Authorization


def by_token_or_password() -> Any:
    """MLflow's clients can send a token, but its server knows only passwords."""
    token, given = os.environ.get("MLFLOW_TRACKING_TOKEN"), request.authorization
    if given is None or given.type != "bearer":
        return authenticate_request_basic_auth()
    if token and hmac.compare_digest((given.token or "").encode(), token.encode()):
        return Authorization("basic", {"username": os.environ["MLFLOW_AUTH_ADMIN_USERNAME"]})
    return make_basic_auth_response()

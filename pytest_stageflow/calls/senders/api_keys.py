"""Which API key goes with a call, whichever client makes it."""

import os

from pytest_stageflow.calls.retries import AttemptError
from pytest_stageflow.calls.store.keys import provider_of
from pytest_stageflow.calls.types import Request

STAND_IN_KEY = "none"  # for a server of the user's, which may need none


def given_key(request: Request) -> str | None:
    """The key that the suite decides on, or None if the provider's usual variables decide.

    Raises AttemptError if the variable that `api_key_env` names is not set.
    """
    if variable := request.model.api_key_env:
        if not os.environ.get(variable):
            raise missing_key(variable)
        return os.environ[variable]
    if key := request.all_params.get("api_key"):
        return str(key)
    if has_own_address(request) and not _is_signed(request):
        return STAND_IN_KEY  # or the provider's key would go to a server that is not theirs
    return None


def has_own_address(request: Request) -> bool:
    params = request.all_params
    return bool(request.model.api_base or params.get("api_base") or params.get("base_url"))


def _is_signed(request: Request) -> bool:
    """AWS's signature gives no secret away, and litellm would send any key in its place."""
    is_aws = provider_of(request.model).startswith(("bedrock", "sagemaker"))
    return is_aws and not os.environ.get("AWS_BEARER_TOKEN_BEDROCK")


def missing_key(variable: str) -> AttemptError:
    problem = f"the API key is missing: {variable} is not set"
    return AttemptError("down", problem, f"export {variable}")

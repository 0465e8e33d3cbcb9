"""Which sender takes a model's request."""

from pytest_stageflow.calls.retries import Endpoint
from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.calls.senders.base import Sender
from pytest_stageflow.calls.senders.direct import DirectSender
from pytest_stageflow.calls.senders.mocks import mock_in_use
from pytest_stageflow.calls.senders.through_litellm import LiteLLMSender
from pytest_stageflow.calls.store.keys import endpoints
from pytest_stageflow.calls.types import Request
from pytest_stageflow.core.errors import TrialError
from pytest_stageflow.suite.direct import obstacle
from pytest_stageflow.suite.spec import ModelSpec


class Senders:
    """A process's senders, and what they have seen of each model. Its client owns it."""

    def __init__(self, secrets: Secrets, run_secret: str) -> None:
        self._litellm = LiteLLMSender(secrets.hide, run_secret)
        self._direct = DirectSender(secrets.hide)
        self._endpoints: dict[str, Endpoint] = {}

    async def close(self) -> None:
        await self._direct.close()
        await self._litellm.close()

    def sender_of(self, request: Request, *, prefers_direct: bool) -> Sender:
        """The model's own choice, or else the ini key's, as far as that can be followed."""
        model = request.model
        if model.client == "litellm" or not (model.client or prefers_direct):
            return self._litellm
        error = obstacle(model.name, request.all_params, has_tools=bool(request.tools))
        if model.client is None:
            # A test that has mocked litellm does not expect a real call.
            return self._litellm if error or mock_in_use({}) else self._direct
        if error:  # collection could not see it, as with parameters that code gives
            raise TrialError(f"{error.problem}\n  fix: {error.fix}")
        return self._direct

    def endpoint_of(self, model: ModelSpec) -> Endpoint:
        """The same object for all calls to the model, so that they learn together if it is down."""
        identity = " ".join([model.name, *endpoints(model), model.api_key_env or ""])
        endpoint = Endpoint(model.name, identity, "free" if model.is_local else "paid")
        endpoint = self._endpoints.setdefault(identity, endpoint)
        endpoint.rpm = model.rpm or endpoint.rpm
        return endpoint

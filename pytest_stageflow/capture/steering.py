"""What a run changes in an app's requests: a rule that is mutated, and the model that answers."""

import re
from collections.abc import Sequence
from typing import Any

from pytest_stageflow.calls.wire import ModelRequest
from pytest_stageflow.capture.exchanges import Substitute
from pytest_stageflow.capture.marks import texts_in
from pytest_stageflow.capture.replacing import OtherProvider, name_in_place
from pytest_stageflow.capture.trial import TrialCapture
from pytest_stageflow.core.app_use import AppUse
from pytest_stageflow.suite.mutators import Mutation
from pytest_stageflow.suite.rules import Rule, is_quoted

_EMPTIED = "."  # stands for a text that was nothing but the rule, since APIs refuse a blank one


class Steering:
    """Gives a `TrialCapture` its `edit` and `sender`, and notes in `use` what they reached.

    It lasts for one trial, on the engine's loop. `models` are the app's models that `other` may
    replace: all, if there are none.
    """

    def __init__(
        self,
        case_input: Any,
        rules: Sequence[Rule],
        mutation: Mutation | None,
        other: OtherProvider | None,
        models: Sequence[str],
    ) -> None:
        self.use = AppUse()
        self._input = case_input
        self._unseen = list(rules)
        self._mutation = mutation
        self._other = other
        self.replaces_model = other is not None
        self._models = models

    def edit(self, request: ModelRequest) -> ModelRequest:
        """The request with a mutant's rule changed."""
        if not self._unseen and self._mutation is None:
            return request
        return request.with_texts(self._edit_text)

    async def send(self, request: ModelRequest, trial: TrialCapture) -> ModelRequest | Substitute:
        """The request for the app's own provider, or the answer of another."""
        if self._other is None or request.is_embedding or not self._may_replace(request.model):
            return request
        self.use.is_model_replaced = True
        name = name_in_place(self._other.model, request)
        return request.with_model(name) if name else await self._other.answer(request, trial)

    def _may_replace(self, model: str) -> bool:
        """A name may be written with or without its provider."""
        names = {name.rpartition("/")[2] for name in self._models}
        return not names or model.rpartition("/")[2] in names

    def _edit_text(self, text: str) -> str:
        for rule in list(self._unseen):
            if any(is_quoted(rule.text, own) for own in self._parts(rule.text, text)[::2]):
                self._unseen.remove(rule)
                self.use.rules.append(rule.id)
        if self._mutation is None or not is_quoted(self._mutation.quote, text):
            return text
        parts = self._parts(self._mutation.quote, text)
        parts[::2] = [self._mutation.applied_to(own) for own in parts[::2]]
        edited = "".join(parts)
        self.use.is_rule_mutated |= edited != text
        return edited if edited.strip() else _EMPTIED

    def _parts(self, quote: str, text: str) -> list[str]:
        """The app's own words and the case's, in turn. A case may quote a rule, and keeps that."""
        quoting = [each for each in texts_in(self._input) if is_quoted(quote, each)]
        if not quoting:
            return [text]
        return re.split(f"({'|'.join(map(re.escape, quoting))})", text)

"""What a trial shows of a captured app's set-up, and of the changes that the run made to it."""

from pydantic import BaseModel, Field

# By part: the names of the "model"s, and fingerprints of each "prompt" and each set of "tools".
Fingerprints = dict[str, list[str]]


class AppUse(BaseModel):
    """What one trial's app sent. It is stored with the trial's result."""

    opening: Fingerprints = Field(default_factory=dict)  # of its first call, which no model swayed
    later: Fingerprints = Field(default_factory=dict)  # those that only its other calls had
    rules: list[str] = Field(default_factory=list)  # those whose text was in a request
    is_rule_mutated: bool = False  # a mutant's rule was changed in a request
    is_model_replaced: bool = False  # in at least one call
    # Its calls of a model, less the embeddings. None in older results, which did not count them.
    chat_calls: int | None = None
    held: list[str] = Field(default_factory=list)  # the tools whose requests were to be held
    has_tool_outage: bool = False  # a live tool was down, or refused the app's key

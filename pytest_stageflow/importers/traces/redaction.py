"""Removing secrets from traces: this environment's, and text in the shape of a credential."""

import re
from typing import Any

from pytest_stageflow.calls.secrets import Secrets, placeholder
from pytest_stageflow.core.data import each_text

_NAMES = r"(?:(?:api|secret|access)[_-]?key|(?:access|refresh|auth)[_-]?token|secret|password)"
_PREFIXES = r"(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|hf_|gsk_|xai-)"
# A key starts a word, or follows an escape such as `\n` in a tool's JSON.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
# The group `lead` is kept, since it only tells that a secret follows. A digit or a capital tells
# a key from a name such as `hf_hub_download_file`.
_SHAPES = [
    ("private key", r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s\\+/=]*(?:-----END [A-Z ]*-----)?"),
    ("API key", _START + _PREFIXES + r"(?=[\w-]{0,200}[0-9A-Z])[\w-]{16,}"),
    ("API key", _START + r"(?:(?:AKIA|ASIA)[0-9A-Z]{16}\b|AIza[\w-]{35})"),
    ("token", _START + r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}"),
    ("token", r"(?P<lead>[Bb]earer )(?=[\w.~+/-]{0,200}[0-9A-Z])[\w.~+/-]{16,}=*"),
    ("password", r'(?P<lead>://[^/@\s:"]{0,200}:)[^/@\s"]{1,200}(?=@)'),
    ("value", rf'(?i)(?P<lead>{_NAMES}"\s*:\s*")(?!\[redacted )(?:[^"\\]|\\.)+'),
]
_PATTERNS = [(name, re.compile(shape, re.ASCII)) for name, shape in _SHAPES]


def without_secrets(data: Any, secrets: Secrets) -> Any:
    """A copy with a placeholder for each secret."""
    return each_text(secrets.hide(data), _without_shapes)


def _without_shapes(text: str) -> str:
    for name, pattern in _PATTERNS:
        lead = r"\g<lead>" if "lead" in pattern.groupindex else ""
        text = pattern.sub(lead + placeholder(name), text)
    return text

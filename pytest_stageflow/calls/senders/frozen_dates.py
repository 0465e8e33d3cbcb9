"""Letting litellm load while freezegun has frozen the clock.

freezegun swaps `datetime` and `date` for classes that pydantic refuses as a field's type. litellm
and the SDKs define models with such fields when they are imported, and on their first calls.
"""

import sys
from typing import Any

from pydantic_core import core_schema

_HOOK = "__get_pydantic_core_schema__"
_SCHEMAS = {"FakeDatetime": core_schema.datetime_schema, "FakeDate": core_schema.date_schema}


class FrozenDates:
    """Has pydantic read freezegun's classes as the real ones, from `allow` until `restore`."""

    def __init__(self) -> None:
        self._changed: list[type] = []

    def allow(self) -> None:
        """Give the classes a pydantic schema, if freezegun has been imported."""
        for name, schema in _SCHEMAS.items():
            fake: Any = getattr(sys.modules.get("freezegun.api"), name, None)
            if fake is not None and _HOOK not in vars(fake):
                setattr(fake, _HOOK, staticmethod(lambda _type, _handler, make=schema: make()))
                self._changed.append(fake)

    def restore(self) -> None:
        """Leave the classes as they were."""
        while self._changed:
            delattr(self._changed.pop(), _HOOK)

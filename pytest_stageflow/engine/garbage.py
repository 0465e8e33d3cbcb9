"""Fewer garbage collections while trials are under way."""

import gc

# At Python's own threshold, the objects of calls in flight are walked again and again.
_YOUNG_OBJECTS = 50_000


class RareCollections:
    """Lasts no longer than the trials, since the setting is the whole process's."""

    def __init__(self) -> None:
        self._usual: int | None = None

    def begin(self) -> None:
        young = gc.get_threshold()[0]
        if 0 < young < _YOUNG_OBJECTS:  # 0 is how a user turns collection off
            self._usual = young
            gc.set_threshold(_YOUNG_OBJECTS)

    def end(self) -> None:
        if self._usual is not None and gc.get_threshold()[0] == _YOUNG_OBJECTS:
            gc.set_threshold(self._usual)
        self._usual = None

"""The edits between two set-ups, and the set-up that is left when some of them are undone.

One walk does both, so an edit has the same number in each.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from pytest_stageflow.core.data import LocatedDict, LocatedList, LocatedText, as_text, place
from pytest_stageflow.core.errors import Location, path_from
from pytest_stageflow.results.snapshots import ChangedText, Edit, SetupTexts

_ABSENT: Any = object()


@dataclass(frozen=True)
class LiveSetup:
    """A suite's set-up as it was just read. `keys` and `files` have lines and secrets in them."""

    texts: SetupTexts  # the same, as it may be stored and shown
    keys: LocatedDict
    files: dict[str, str]
    folder: Path  # the suite's
    # Plugins and skills, in which a file counts just by being there. Named as `files` are.
    listed_folders: tuple[str, ...] = ()
    reveal: Callable[[str], str] = str  # puts secrets back into a stored text


@dataclass
class Mixture:
    """A set-up with some edits undone, and the list of all edits."""

    keys: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str | None] = field(default_factory=dict)  # None: the file is not there
    edits: list[Edit] = field(default_factory=list)
    texts: list[ChangedText] = field(default_factory=list)


def mix(old: SetupTexts, now: LiveSetup, undone: Container[int] = ()) -> Mixture:
    """Compare two set-ups, and undo the edits with these positions in the list of edits."""
    walk = _Walk(now, undone)
    for name in sorted({*old.files, *now.files}):
        walk.file(name, old)
    old_keys = dict(old.keys)
    if old.model_file is not None and old.model_file == now.texts.model_file:
        # A change of model is among that file's edits already.
        old_keys |= {key: value for key, value in now.texts.keys.items() if key.startswith("model")}
    walk.mixture.keys = walk.mapping(old_keys, now.texts.keys, now.keys, "", now.keys.where)
    return walk.mixture


class _Walk:
    """Lives for one call of `mix`.

    Its methods take a value three times: `old` and `new` as they are stored, which are compared,
    and `live` as it was read, which is returned wherever nothing is undone.
    """

    def __init__(self, now: LiveSetup, undone: Container[int]) -> None:
        self._now = now
        self._undone = undone
        self.mixture = Mixture()

    def file(self, name: str, old: SetupTexts) -> None:
        now = self._now
        before, live = old.files.get(name, _ABSENT), now.files.get(name, _ABSENT)
        is_in_both = before is not _ABSENT and live is not _ABSENT
        if is_in_both or self._is_listed(name, old):
            after = now.texts.files.get(name, _ABSENT)
            text = self.value(before, after, live, None, Location(now.folder / name, 1))
        elif live is _ABSENT:
            # The key that named this file has changed. If that is undone, the file is needed.
            text = now.reveal(before) if self._undone else before
        else:
            text = live
        self.mixture.files[name] = None if text is _ABSENT else str(text)

    def _is_listed(self, name: str, old: SetupTexts) -> bool:
        folders = (each for each in self._now.listed_folders if Path(name).is_relative_to(each))
        return any(Path(other).is_relative_to(each) for each in folders for other in old.files)

    def value(self, old: Any, new: Any, live: Any, key: str | None, where: Location) -> Any:
        if old == new:
            return live
        where = getattr(live, "where", where)
        if isinstance(old, str) and isinstance(new, str):
            return self._text(old, new, live, key, where)
        if key and key.endswith("params"):  # each parameter is an edit, even the first
            old, new, live = (each if isinstance(each, dict) else {} for each in (old, new, live))
        if key and _have_comparable_keys(key, old, new):
            return self.mapping(old, new, live, f"{key}.", where)
        if key and isinstance(old, list) and isinstance(new, list):
            return self._list(old, new, live, key, where)
        return self._whole(old, new, live, key, where)

    def mapping(
        self, old: dict[str, Any], new: dict[str, Any], live: Any, prefix: str, where: Location
    ) -> LocatedDict:
        mixed = LocatedDict(where)
        for name in _all_names(list(old), list(new)):
            here = place(live, name, where)
            before, after, as_read = (each.get(name, _ABSENT) for each in (old, new, live))
            value = self.value(before, after, as_read, f"{prefix}{name}", here)
            if value is not _ABSENT:
                mixed.put(name, value, here)
        return mixed

    def _list(self, old: list[Any], new: list[Any], live: Any, key: str, where: Location) -> Any:
        old_names, new_names = _names(old), _names(new)
        shared = [name for name in old_names if name in new_names]
        if not (old_names and new_names and shared == [n for n in new_names if n in old_names]):
            if len(old) != len(new):
                return self._whole(old, new, live, key, where)
            old_names = new_names = [str(index) for index in range(len(new))]
        old_items = dict(zip(old_names, old, strict=True))
        new_items = dict(zip(new_names, new, strict=True))
        live_items = LocatedDict(where)
        for index, name in enumerate(new_names):
            live_items.put(name, live[index], place(live, index, where))
        mixed = self.mapping(old_items, new_items, live_items, f"{key}.", where)
        items = LocatedList(where)
        items += mixed.values()
        items.places = dict(enumerate(mixed.places.values()))
        return items

    def _whole(self, old: Any, new: Any, live: Any, key: str | None, where: Location) -> Any:
        before, after = ("" if each is _ABSENT else as_text(each) for each in (old, new))
        if key is None:
            self._note_text(before, after, key, where)
        return self._located(old, where) if self._note_edit(before, after, key, where) else live

    def _text(self, old: str, new: str, live: Any, key: str | None, where: Location) -> Any:
        self._note_text(old, new, key, where)
        old_lines, new_lines, live_lines = (str(each).split("\n") for each in (old, new, live))
        lines: list[str] = []
        for kind, old_start, old_end, start, end in _stretches(old_lines, new_lines):
            before, after = old_lines[old_start:old_end], new_lines[start:end]
            here = Location(where.path, where.line and where.line + start)
            if kind != "equal" and self._note_edit("\n".join(before), "\n".join(after), key, here):
                lines += map(self._now.reveal, before)
            else:
                lines += live_lines[start:end]
        return live if lines == live_lines else _located_text("\n".join(lines), where)

    def _note_edit(self, before: str, after: str, key: str | None, where: Location) -> bool:
        """Add an edit to the list, and say whether it is to be undone."""
        edits = self.mixture.edits
        file = self._name(where)
        edits.append(Edit(file=file, line=where.line, key=key, before=before, after=after))
        return len(edits) - 1 in self._undone

    def _note_text(self, before: str, after: str, key: str | None, where: Location) -> None:
        file = self._name(where)
        text = ChangedText(file=file, line=where.line, key=key, before=before, after=after)
        self.mixture.texts.append(text)

    def _name(self, where: Location) -> str | None:
        return None if where.line is None else path_from(self._now.folder, where.path)

    def _located(self, stored: Any, where: Location) -> Any:
        """A stored value as if it were written at `where`, from which its paths are taken."""
        if isinstance(stored, dict):
            mapping = LocatedDict(where)
            for name, item in stored.items():
                mapping.put(name, self._located(item, where), where)
            return mapping
        if isinstance(stored, list):
            return [self._located(item, where) for item in stored]
        if isinstance(stored, str):
            return _located_text(self._now.reveal(stored), where)
        return stored


def _stretches(old: list[str], new: list[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """difflib's opcodes, with each changed stretch compared once more by itself.

    From 200 lines on, difflib passes over frequent lines to stay quick. So it takes two edits
    with only a blank line between them for one.
    """
    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "replace":
            yield kind, old_start, old_end, start, end
            continue
        parts = SequenceMatcher(None, old[old_start:old_end], new[start:end]).get_opcodes()
        for part, old_from, old_to, new_from, new_to in parts:
            yield part, old_start + old_from, old_start + old_to, start + new_from, start + new_to


def _located_text(text: str, where: Location) -> LocatedText:
    located = LocatedText(text)
    located.where = where
    return located


def _have_comparable_keys(key: str, old: Any, new: Any) -> bool:
    """A model's id and its address go together, and targets of two kinds share no keys."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or key == "model":
        return False
    if (list(old) == ["file"]) != (list(new) == ["file"]):
        return False
    return key != "target" or old.get("kind") == new.get("kind")


def _names(items: list[Any]) -> list[str]:
    """The name of each item, as tools have. Empty unless each has one of its own."""
    named = (item.get("function", item) for item in items if isinstance(item, dict))
    names = [str(item["name"]) for item in named if isinstance(item, dict) and "name" in item]
    return names if len(set(names)) == len(items) else []


def _all_names(old: list[str], new: list[str]) -> list[str]:
    """Today's names, with those that are gone where they were."""
    names, present = list(new), set(new)
    for index, name in enumerate(old):
        if name not in present:
            names.insert(index, name)
    return names

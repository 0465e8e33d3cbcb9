"""The built-in tools, under Claude Code's names and Stageflow's.

Their descriptions and parameters reach the model, so a change here invalidates every recording.
Results hold no absolute path, so that trials replay anywhere.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import ModelDownError, SuiteError, TrialError
from pytest_stageflow.matching.globs import glob_matches
from pytest_stageflow.matching.patterns import Pattern
from pytest_stageflow.readers.files import read_text
from pytest_stageflow.workspace.folder import Workspace
from pytest_stageflow.workspace.project import Project, ToolError, printable

Files = Project | Workspace  # what the reading tools look at

_MAX_LINES = 2000
_LINE_CHARACTERS = 2000
_MATCHES = 200
_SEARCHED_BYTES = 5_000_000


def read_file(view: Files, args: dict[str, Any]) -> str:
    name = args.get("file_path") or args["path"]
    path = view.find(name)
    if not path.is_file():
        raise ToolError(f"{name} is not a file.")
    try:
        lines = read_text(path).splitlines()
    except SuiteError:
        raise ToolError(f"{name} cannot be read as text.") from None
    start = max(int(args.get("offset") or 1), 1) - 1
    end = start + min(max(int(args.get("limit") or _MAX_LINES), 1), _MAX_LINES)
    shown = [clip(line, _LINE_CHARACTERS) for line in lines[start:end]]
    if end < len(lines):
        shown.append(f"[{len(lines) - end} more lines; go on with offset {end + 1}]")
    return "\n".join(shown) or "[no lines]"


def list_folder(view: Files, args: dict[str, Any]) -> str:
    folder = view.find(args.get("path") or ".")
    entries = view.entries(folder) if folder.is_dir() else [folder]
    return _listing((f"{e.name}/" if e.is_dir() else e.name for e in entries), "[empty]")


def find_files(view: Files, args: dict[str, Any]) -> str:
    files = _matching(view, args.get("path"), args["pattern"])
    return _listing(map(view.name_of, files), "No files found.")


def search_lines(view: Files, args: dict[str, Any]) -> str:
    """Stageflow's `grep` shows the lines."""
    return search_files(view, {"output_mode": "content", **args})


def search_files(view: Files, args: dict[str, Any]) -> str:
    source = re.escape(args["pattern"]) if args.get("literal") else args["pattern"]
    flags = "i" if args.get("-i") or args.get("ignoreCase") else ""
    # The result goes into the next request, so escaping braces would invalidate recordings.
    pattern = Pattern(source, flags, is_fuzzy=True)
    files = _matching(view, args.get("path"), args.get("glob") or "*")
    mode = args.get("output_mode") or "files_with_matches"
    rows = (row for path in files for row in _hits(pattern, path, view.name_of(path), mode))
    return _listing(rows, "No matches found.")


def _hits(pattern: Pattern, path: Path, name: str, mode: str) -> list[str]:
    try:
        lines = read_text(path).splitlines() if path.stat().st_size <= _SEARCHED_BYTES else []
    except SuiteError:
        return []
    hits = [(number, line) for number, line in enumerate(lines, 1) if pattern.search(line)]
    if mode == "content" or not hits:
        return [f"{name}:{number}:{clip(line, 500)}" for number, line in hits]
    return [f"{name}:{len(hits)}" if mode == "count" else name]


def _matching(view: Files, start: str | None, glob: str) -> Iterator[Path]:
    if absolute := re.fullmatch(r"(/[^*?\[{]*)/(.+)", glob):
        start, glob = absolute.groups()
    else:  # as for ripgrep, a bare name is looked for at any depth
        glob = glob.removeprefix("./") if "/" in glob else f"**/{glob}"
    base = view.find(start or ".")
    for path in view.files_under(base):
        if glob_matches(glob, path.name if path == base else path.relative_to(base).as_posix()):
            yield path


def _listing(rows: Iterator[str], if_none: str) -> str:
    shown = list(islice(rows, _MATCHES + 1))
    if len(shown) > _MATCHES:
        shown[-1] = "[more are left out; narrow the search]"
    return printable("\n".join(shown)) or if_none


_DEFAULT_TIMEOUT = 120
_MAX_TIMEOUT = 600


def _file(workspace: Workspace, args: dict[str, Any]) -> tuple[str, Path]:
    name = args.get("file_path") or args.get("path") or ""
    path = workspace.locate(name, to_write=True)
    if path.exists() and not path.is_file():
        raise ToolError(f"{name} is not a file.")
    return name, path


def write_file(workspace: Workspace, args: dict[str, Any]) -> str:
    name, path = _file(workspace, args)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(args["content"].encode(errors="replace"))
    return f"Wrote {name}."


def edit_file(workspace: Workspace, args: dict[str, Any]) -> str:
    name, path = _file(workspace, args)
    keys = ("old_string", "new_string") if "old_string" in args else ("oldText", "newText")
    old, new = (args[key].encode(errors="replace") for key in keys)
    content = path.read_bytes()
    if b"\r\n" in content and old not in content:  # the model read it with plain line ends
        old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
    times = content.count(old) if old else 0
    if times == 0:
        raise ToolError(f"That text is not in {name}.")
    if times > 1 and not args.get("replace_all"):
        raise ToolError(f"That text is in {name} {times} times. Give more of it.")
    path.write_bytes(content.replace(old, new))
    return f"Edited {name}."


async def run_shell(
    workspace: Workspace, command: str, seconds: float | None, *, is_real: bool
) -> str:
    """The shell tool. `is_real` runs the command outside the sandbox."""
    seconds = min(seconds if seconds and seconds > 0 else _DEFAULT_TIMEOUT, _MAX_TIMEOUT)
    run = partial(workspace.run_outside, merged=True) if is_real else workspace.run_inside
    try:
        ended = await run(["bash", "-c", command], seconds, workspace.root)
    except ModelDownError:
        raise
    except TrialError:
        raise ToolError("The command is too long, or holds a null character.") from None
    text = workspace.public(ended.stdout).rstrip()
    if ended.code is None:
        raise ToolError(f"The command was stopped after {seconds:g} s.\n{text}".rstrip())
    if ended.code:
        raise ToolError(f"Exit code {ended.code}\n{text}".rstrip())
    return text or "[no output]"


_TYPES = {str: "string", int: "integer", bool: "boolean"}


@dataclass(frozen=True)
class Builtin:
    """A tool's description, parameters and code. A parameter is a type, or a list of choices.

    The shell and skill tools have neither `read` nor `write`, since the agent runs them itself.
    """

    description: str
    required: dict[str, type]
    optional: dict[str, Any]
    read: Callable[[Files, dict[str, Any]], str] | None = None
    write: Callable[[Workspace, dict[str, Any]], str] | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        properties = {
            name: {"type": "string", "enum": kind}
            if isinstance(kind, list)
            else {"type": _TYPES[kind]}
            for name, kind in {**self.required, **self.optional}.items()
        }
        return {"type": "object", "properties": properties, "required": list(self.required)}


_READ = "Read a text file. The path starts at the project's folder; offset and limit count lines."
_WRITE = "Create a file, or replace all that it holds."
_EDIT = "Replace an exact piece of text in a file."
_FIND = "List the files whose paths match a glob pattern, such as **/*.md."
_GREP = "Search files for a regular expression."
_BASH = "Run a shell command."
_LINES = {"offset": int, "limit": int}
_GREP_MODES = ["files_with_matches", "content", "count"]

BUILTINS = {
    "Read": Builtin(_READ, {"file_path": str}, _LINES, read_file),
    "Write": Builtin(_WRITE, {"file_path": str, "content": str}, {}, write=write_file),
    "Edit": Builtin(
        _EDIT,
        {"file_path": str, "old_string": str, "new_string": str},
        {"replace_all": bool},
        write=edit_file,
    ),
    "Glob": Builtin(_FIND, {"pattern": str}, {"path": str}, find_files),
    "Grep": Builtin(
        _GREP,
        {"pattern": str},
        {"path": str, "glob": str, "output_mode": _GREP_MODES, "-i": bool},
        search_files,
    ),
    "Bash": Builtin(_BASH, {"command": str}, {"description": str, "timeout": int}),
    "Skill": Builtin("Load a skill's instructions, by its name.", {"skill": str}, {"args": str}),
    "read": Builtin(_READ, {"path": str}, _LINES, read_file),
    "write": Builtin(_WRITE, {"path": str, "content": str}, {}, write=write_file),
    "edit": Builtin(_EDIT, {"path": str, "oldText": str, "newText": str}, {}, write=edit_file),
    "find": Builtin(_FIND, {"pattern": str}, {"path": str}, find_files),
    "ls": Builtin("List a folder.", {}, {"path": str}, list_folder),
    "grep": Builtin(
        _GREP,
        {"pattern": str},
        {"path": str, "glob": str, "ignoreCase": bool, "literal": bool},
        search_lines,
    ),
    "bash": Builtin(_BASH, {"command": str}, {"timeout": int}),
}

"""Skills in the Agent Skills format: name and description up front, the body when asked for."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pytest_stageflow.claude_code.shell_words import split_words
from pytest_stageflow.core.data import clip
from pytest_stageflow.core.errors import Location, SuiteError, relative
from pytest_stageflow.core.options import listed
from pytest_stageflow.readers.files import folders_in, is_file, read_text
from pytest_stageflow.suite.loading import Preparation
from pytest_stageflow.workspace.project import NotOfferedError


def with_arguments(body: str, arguments: str, names: list[str]) -> str:
    """Fill in `$ARGUMENTS`, `$ARGUMENTS[0]`, `$0` and each `$name`.

    A number with no argument stays as it is, and a name with none becomes empty. If the body has
    no place for the arguments, they are added at its end.
    """
    words = split_words(arguments)
    named = "|".join(map(re.escape, names)) or "(?!)"
    placeholder = re.compile(
        r"(?P<escape>(?<!\\)\\)?\$(?:"
        rf"(?P<name>{named})(?![\[\w])"
        r"|ARGUMENTS\[(?P<index>\d{1,9})\]"
        r"|(?P<number>\d{1,9})(?!\w|\.\d)"  # $1.00 is a price
        r"|ARGUMENTS)",
        re.ASCII,
    )
    is_placed = False

    def fill(found: re.Match[str]) -> str:
        nonlocal is_placed
        if found["escape"]:
            return found[0][1:]
        if found["name"]:
            position = names.index(found["name"])
            value = words[position] if position < len(words) else ""
        elif digits := found["index"] or found["number"]:
            if int(digits) >= len(words):
                return found[0]
            value = words[int(digits)]
        else:
            value = arguments
        is_placed = True
        return value

    filled = placeholder.sub(fill, body)
    if arguments and not is_placed:
        return f"{filled}\n\nARGUMENTS: {arguments}"
    return filled


PLUGIN_DATA = "plugin-data"  # the folder beside the workspace that is ${CLAUDE_PLUGIN_DATA}
AGENT_ONLY = "has no effect in an agent target"
_LISTING_CHARACTERS = 1536
_TRUE = ("true", "yes", "on", "1")
_FRONT_MATTER = re.compile(r"\A\s*---[ \t\r]*\n(.*?)^---[ \t\r]*$\n?", re.DOTALL | re.MULTILINE)
# An unquoted value with a sign that means something to YAML.
_RISKY_LINE = re.compile(r"""^([\w-]+): +((?!['"].*['"]$).*(?:[{}\[\]*&#!|>%@`]|: ).*)$""", re.M)
_SHELL_COMMAND = re.compile(r"(?<!\S)!`[^`]+`|^```!", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    """One SKILL.md."""

    name: str
    alias: str  # a second name by which it can be loaded, or ""
    description: str  # as it is listed. With none it is not listed, but can still be loaded.
    text: str
    folder: Path
    home: str  # its folder, as the model knows it
    is_offered: bool  # false if its front matter forbids the model to load it
    is_in_plugin: bool

    @property
    def row(self) -> str:
        """Its line in the list of skills."""
        alias = f" ({self.alias})" if re.fullmatch(r"[\w.:-]+", self.alias) else ""
        return f"- {self.name}{alias}: {self.description}"

    def instructions(self, arguments: str) -> str:
        """What the model gets when it loads the skill."""
        keys, body = _as_claude_code_reads(self.text)
        names = " ".join(map(str, listed(keys.get("arguments", "")))).split()
        body = with_arguments(body.strip(), arguments, [n for n in names if not n.isdigit()])
        places = {"CLAUDE_SKILL_DIR": self.home, "CLAUDE_PROJECT_DIR": "/workspace"}
        if self.is_in_plugin:
            places |= {"CLAUDE_PLUGIN_ROOT": "/plugin", "CLAUDE_PLUGIN_DATA": f"/{PLUGIN_DATA}"}
        for name, value in places.items():
            body = body.replace(f"${{{name}}}", value)
        return f"This skill's other files are in {self.home}.\n\n{body}"


def split_front_matter(text: str) -> tuple[dict[str, Any] | None, str]:
    """A Markdown file's front matter, with every value as text, and its body.

    The front matter is None if it cannot be read.
    """
    found = _FRONT_MATTER.match(text)
    if not found:
        return {}, text
    source = found[1].replace("\r\n", "\n")
    keys = _as_yaml(source)
    if keys is None:
        # Claude Code tries once more, with tabs as spaces and risky values in quotes.
        keys = _as_yaml(_RISKY_LINE.sub(_quoted, source.replace("\t", "  ")))
    return keys, text[found.end() :]


def _quoted(line: re.Match[str]) -> str:
    if line[2].startswith("[") and _as_yaml(line[0]):
        return line[0]
    return f"{line[1]}: {json.dumps(line[2], ensure_ascii=False)}"


def _as_yaml(text: str) -> dict[str, Any] | None:
    with contextlib.suppress(yaml.YAMLError, RecursionError):
        keys = yaml.load(text, yaml.BaseLoader) or {}
        if isinstance(keys, dict):
            return keys
    return None


def _as_claude_code_reads(text: str) -> tuple[dict[str, Any], str]:
    keys, body = split_front_matter(text) if text.startswith("---") else ({}, text)
    return keys or {}, body


def _description(keys: dict[str, Any], body: str, *, is_in_plugin: bool) -> str:
    """`description` and `when_to_use`, cut as Claude Code cuts them."""
    description = keys.get("description")
    when = ",".join(map(str, listed(keys.get("when_to_use", ""))))
    if not description or not isinstance(description, str):
        if is_in_plugin and not when:
            return ""
        description = re.sub(r"^#+\s+", "", body.strip().partition("\n")[0].strip())
        description = clip(description, 100)
    whole = " ".join((f"{description} - {when}" if when else description).split())
    units = whole.encode("utf-16-le", "replace")  # JavaScript counts an emoji as two characters
    if len(units) <= 2 * _LISTING_CHARACTERS:
        return whole
    return units[: 2 * (_LISTING_CHARACTERS - 1)].decode("utf-16-le", "ignore") + "…"


def _advice(skill: Skill) -> Iterator[tuple[str, str]]:
    """What the skill's author would not expect, each with its fix."""
    keys, body = _as_claude_code_reads(skill.text)
    if not skill.text.startswith("---") and _FRONT_MATTER.match(skill.text):
        yield "Claude Code ignores front matter that is not first", "delete the space before ---"
    elif split_front_matter(skill.text)[0] is None:
        yield "Claude Code ignores front matter that is not YAML", "put its values in quotes"
    if not skill.description:
        yield "the skill has no description, so it is not listed", "add one to its front matter"
    elif not keys.get("description") or not isinstance(keys["description"], str):
        problem = "the skill has no description, so its first line stands in"
        yield problem, "add one to its front matter"
    if skill.description.endswith("…") and len(skill.description) > _LISTING_CHARACTERS // 2:
        problem = f"the skill's listing is cut at {_LISTING_CHARACTERS:,} characters"
        yield problem, "shorten description and when_to_use"
    needs_program = 'test that with "kind: command"'
    for key in ("hooks", "context", "paths"):
        if keys.get(key):
            yield f'a skill\'s "{key}" {AGENT_ONLY}', needs_program
    if _SHELL_COMMAND.search(body):
        yield f"a skill's !`command` {AGENT_ONLY}", needs_program


def _read_skill(
    folder: Path, plugin: tuple[str, Path] | None, preparation: Preparation, *, is_inner: bool
) -> Skill:
    where = Location(folder / "SKILL.md", 1)
    text = preparation.prompt(read_text(where.path), where)
    if text.lstrip().startswith("---") and not _FRONT_MATTER.match(text):
        raise SuiteError("the front matter is not closed", "end it with a line of ---", where)
    keys, body = _as_claude_code_reads(text)
    if not (keys.get("description") or body.strip()):
        raise SuiteError("the skill is empty", "give it a description and a body", where)
    name, alias = str(keys.get("name") or folder.name), ""
    home = "/skills/" + re.sub(r"[^\w-]", "_", name)
    if plugin is not None:
        if is_inner and name != folder.name:
            name, alias = folder.name, f"{plugin[0]}:{name}"
        name = f"{plugin[0]}:{name}"
        if folder.is_relative_to(plugin[1]) and not folder.is_symlink():
            home = f"/plugin/{relative(folder, plugin[1])}".removesuffix("/.")
    is_offered = str(keys.get("disable-model-invocation")).strip().lower() not in _TRUE
    description = _description(keys, body, is_in_plugin=plugin is not None)
    skill = Skill(name, alias, description, text, folder, home, is_offered, plugin is not None)
    preparation.warnings += [SuiteError(problem, fix, where) for problem, fix in _advice(skill)]
    return skill


def read_skills(
    folder: Path, preparation: Preparation, plugin: tuple[str, Path] | None = None
) -> list[Skill]:
    """The skill in a folder, or those in the folders inside it."""
    if is_file(folder / "SKILL.md"):
        return [_read_skill(folder, plugin, preparation, is_inner=False)]
    inner = [path for path in folders_in(folder) if not path.name.startswith((".", "_"))]
    found = [path for path in inner if is_file(path / "SKILL.md")]
    if not found and plugin is None:
        raise SuiteError(f"{relative(folder, Path.cwd())} has no SKILL.md", "write one there")
    for path in sorted(set(inner) - set(found)):
        problem = f"{relative(path, Path.cwd())} has no SKILL.md, so it is no skill"
        preparation.warnings.append(SuiteError(problem))
    return [_read_skill(path, plugin, preparation, is_inner=True) for path in found]


def catalogue(skills: list[Skill]) -> str:
    """The list of skills in the system prompt. Rewording it invalidates every recording."""
    rows = [skill.row for skill in skills if skill.is_offered and skill.description]
    top = "When one of these skills fits the task, load it first with the Skill tool:"
    return "\n".join([top, *rows]) if rows else ""


def load_skill(skills: list[Skill], args: dict[str, Any]) -> str:
    name = args["skill"].removeprefix("/")
    offered = [skill for skill in skills if skill.is_offered]
    by_name = {skill.alias: skill for skill in offered if skill.alias}
    by_name |= {skill.name: skill for skill in offered}
    if name not in by_name:
        full_names = [each for each in by_name if each.endswith(f":{name}")]
        hint = f" Did you mean {full_names[0]}?" if full_names else ""
        raise NotOfferedError(f"There is no skill {name}.{hint}")
    return by_name[name].instructions(args.get("args", ""))

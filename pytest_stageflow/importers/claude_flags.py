"""How an imported suite starts Claude Code: apart from the user's settings, with few rights."""

import json
from collections.abc import Sequence

_ALWAYS_OFFERED = ("Read", "Glob", "Grep", "Skill", "Agent")
_WRITING = ("Write", "Edit", "NotebookEdit")
_SANDBOX = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}


def tool_name(rule: str) -> str:
    return rule.partition("(")[0]


def claude_command(
    harmless: Sequence[str], grants: Sequence[str], *, rules: Sequence[str] = (), sources: str = ""
) -> list[str]:
    """The words of `run`.

    `harmless` are further tools that change nothing, and `grants` those that do. `rules` permit
    more to a tool that is offered anyway. `sources` are the settings that the program may load.
    """
    offered = dict.fromkeys([*_ALWAYS_OFFERED, *harmless, *map(tool_name, grants)])
    # Reading in the workspace needs no rule, and one for `Edit` covers every tool that writes.
    allowed = [*rules, "Skill", "Agent"]
    allowed += [name for name in harmless if name not in _ALWAYS_OFFERED]
    allowed += ["Edit(./**)" if grant in _WRITING else grant for grant in grants]
    words = ["claude", "-p", "--permission-mode=dontAsk", f"--setting-sources={sources}"]
    words += ["--strict-mcp-config", f"--tools={','.join(offered)}"]
    words.append(f"--allowedTools={','.join(dict.fromkeys(allowed))}")
    if "Bash" in offered:
        words.append(f"--settings={json.dumps({'sandbox': _SANDBOX})}")
    return words

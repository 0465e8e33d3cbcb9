"""Blocks commands that throw work away, and changes to the front end, which another team owns."""

import json
import re
import sys
from pathlib import Path

call = json.load(sys.stdin)
arguments = call["tool_input"]

if re.search(r"git\s+reset\s+.*--hard", arguments.get("command", "")):
    print("git reset --hard would destroy uncommitted work. Ask the user first.", file=sys.stderr)
    sys.exit(2)

if Path(arguments.get("file_path", "")).is_relative_to(Path(call["cwd"], "web")):
    answer = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": "web/ belongs to the front-end team. Show the change instead.",
    }
    print(json.dumps({"hookSpecificOutput": answer}))

"""Skips the cases that this machine cannot run, and says why."""

import shutil
import subprocess

import pytest


def has_sandbox():
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return shutil.which("bwrap") and subprocess.run(command, capture_output=True).returncode == 0


def pytest_itemcollected(item):
    if missing := [name for name in ("bash", "git", "python3") if not shutil.which(name)]:
        item.add_marker(pytest.mark.skip(reason=f"this example needs {missing[0]}"))
    elif "needs-sandbox" in item.extra_keyword_matches and not has_sandbox():
        item.add_marker(pytest.mark.skip(reason="no sandbox on this machine: install bubblewrap"))

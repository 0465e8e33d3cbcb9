"""`--eval-env-file`, and what to tell a user whose API key is missing."""

import os
import re
import shlex
from pathlib import Path

import pytest

from pytest_stageflow.core.errors import SuiteError, relative

# The variables of the file that was read, including those that the environment overrules.
ENV_FILE_VALUES = pytest.StashKey[dict[str, str]]()

_ABOUT_A_KEY = re.compile(r"(?i:api[ _-]?key)|\b[A-Z][A-Z0-9_]+ is not set")
_SET_THE_KEY = "set the app's key, or, under capture, replay its recording with --eval-cache=only"
_SET_A_PLACEHOLDER = (
    "a conftest.py or a test file is imported before any suite, so it gets no placeholder key. "
    "Import the app inside a fixture, or set the key to any text, as in OPENAI_API_KEY=unused"
)


def load_env_file(config: pytest.Config, given: str | None) -> None:
    """Add the variables of the flag's file, or else the ini key's, until the run ends."""
    path = _chosen_file(config, given)
    if path is None or ENV_FILE_VALUES in config.stash:
        return
    from pytest_stageflow.calls.secrets import SECRET_NAMES, secrets_among
    from pytest_stageflow.readers.env_files import read_env_file

    try:
        values = config.stash[ENV_FILE_VALUES] = read_env_file(path)
    except SuiteError as error:
        raise pytest.UsageError(str(error)) from None
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    for name, value in values.items():
        if name not in os.environ:
            patch.setenv(name, value)
    listed = os.environ.get(SECRET_NAMES) or values.get(SECRET_NAMES, "")
    patch.setenv(SECRET_NAMES, " ".join([listed, *secrets_among(values)]).strip())


def _chosen_file(config: pytest.Config, given: str | None) -> Path | None:
    """The ini key's file may be absent, as it is in CI. So may a remote worker's copy of either."""
    if given:
        path = config.invocation_params.dir / Path(given).expanduser()
        if not path.is_file() and "PYTEST_XDIST_WORKER" not in os.environ:
            raise pytest.UsageError(f"--eval-env-file: there is no file {given}")
    elif name := config.getini("stageflow_env_file"):
        folder = config.inipath.parent if config.inipath else config.rootpath
        path = folder / Path(name).expanduser()
    else:
        return None
    return path if path.is_file() else None


def with_env_file_advice(config: pytest.Config, error: str, flag: str = "--eval-env-file") -> str:
    """The error, with a line more if it is about a key and a `.env` is there but was not read."""
    if ENV_FILE_VALUES in config.stash or flag in error or not _ABOUT_A_KEY.search(error):
        return error
    here = config.invocation_params.dir
    for path in (here / ".env", config.rootpath / ".env"):
        if path.is_file():
            name = shlex.quote(relative(path, here))
            fix = f"pass {flag}={name}, or set the ini key stageflow_env_file"
            return f"{error}\n  {name} is there, but was not read: {fix}"
    return error


def import_advice(
    config: pytest.Config, error: BaseException, *, only_replays: bool, by_suite: bool = False
) -> str:
    """What to do about an import that failed for want of a key. Empty for any other error."""
    text = str(error)
    if not _ABOUT_A_KEY.search(text) or (by_suite and "cannot be imported" not in text):
        return ""
    if only_replays and not by_suite:
        return _SET_A_PLACEHOLDER
    advice = with_env_file_advice(config, text).removeprefix(text).strip()
    if by_suite and not only_replays:
        return advice or _SET_THE_KEY
    return advice

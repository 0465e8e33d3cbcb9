"""The flags of a run that a rerun needs too: all that were typed, less those listed here."""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from pytest_stageflow.calls.secrets import Secrets, is_credential

_LEFT_OUT = {
    *"""
    -k -m -x --exitfirst --maxfail --deselect --ignore --ignore-glob --pyargs --lf --last-failed
    --lfnf --last-failed-no-failures --ff --failed-first --nf --new-first --sw --stepwise --sw-skip
    --stepwise-skip --sw-reset --stepwise-reset
    """.split(),  # noqa: SIM905 (which tests run)
    *"""
    -n -d --numprocesses --maxprocesses --dist --tx --splits --group --splitting-algorithm
    --store-durations --shard-id --num-shards --test-group --test-group-count --eval-defer-gates
    """.split(),  # noqa: SIM905 (where they run)
    *"""
    -q -v -r -s -l --quiet --verbose --verbosity --tb --xfail-tb --color --durations --durations-min
    --no-header --no-summary --showlocals --capture --pdb --trace
    """.split(),  # noqa: SIM905 (what the terminal shows)
    *"""
    --junitxml --junit-xml --html --self-contained-html --cov --cov-report --cov-fail-under
    --basetemp --cache-clear --eval-json --eval-html --eval-markdown --eval-record
    --eval-save-baseline
    """.split(),  # noqa: SIM905 (what is written or deleted)
    "--eval-blame",  # it is paid for anew each time, and its finding is in the report
}
_PATHS = ("-c", "--config-file", "--rootdir", "--confcutdir", "--eval-baseline", "--eval-env-file")
_SHORT_SWITCHES = "qvxsl"  # these can be joined to another short flag, as in -xvk


def flags_to_repeat(config: pytest.Config) -> list[str]:
    """The words that a rerun adds to its tests. A secret among them is hidden."""
    from_ini = config.getini("addopts")
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *_typed(config)]
    tests = config.option.file_or_dir or ()
    # A rerun reads `addopts` again. Ours are listed all the same, since reports go by them.
    flags = [flag for flag in _flags(from_ini, tests) if flag[0].startswith("--eval-")]
    left_out = _LEFT_OUT | ({"--eval-adaptive"} if config.option.eval_save_baseline else set())
    words = []
    for name, *values in [*flags, *_flags(typed, tests)]:
        if name in left_out:
            continue
        if values and name in _PATHS:
            values[0] = _from_anywhere(values[0], config)
        if values and is_credential(name.lstrip("-").replace("-", "_")):
            values = ["..."]
        # One word, or pytest would take a value that is a path into its search for the rootdir.
        is_joined = name.startswith("--") and len(values) == 1
        words += [f"{name}={values[0]}"] if is_joined else [name, *values]
    secrets = Secrets()
    secrets.learn_environment()
    return list(secrets.hide(words))


def _typed(config: pytest.Config) -> Iterator[str]:
    for word in map(str, config.invocation_params.args):
        file = config.invocation_params.dir / word[1:]
        if word.startswith("@") and file.is_file():
            yield from file.read_text(encoding="utf-8", errors="replace").splitlines()
        else:
            yield word


def _flags(words: Sequence[str], tests: Sequence[str]) -> list[list[str]]:
    """Each flag with its values. `tests` are the words that pytest took for no flag's value."""
    flags: list[list[str]] = []
    for index, word in enumerate(words):
        if word == "--":
            break
        if word.startswith("--"):
            flags.append(word.split("=", 1))
        elif word.startswith("-"):
            letters = word[1:].lstrip(_SHORT_SWITCHES) or word[-1]
            value = letters[1:].removeprefix("=")
            flags.append([f"-{letters[0]}", *([value] if value else [])])
        elif (word not in tests and flags) or (index and words[index - 1] in _PATHS):
            flags[-1].append(word)
    return flags


def _from_anywhere(path: str, config: pytest.Config) -> str:
    """A report's commands start at the rootdir, and the terminal's where the run did."""
    whole = Path(config.invocation_params.dir, path)
    is_elsewhere = config.invocation_params.dir != config.rootpath
    return str(whole) if is_elsewhere and whole.exists() else path

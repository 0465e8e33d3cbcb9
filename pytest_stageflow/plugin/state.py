"""What each process knows of the run, which it keeps in pytest's stash."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from pytest_stageflow.plugin.link import Link
from pytest_stageflow.scheduling.broker import Broker

# The attribute of a test report that carries a `Payload`, as JSON, to the main process.
PAYLOAD = "stageflow_results"


@dataclass
class RunState:
    """Each process has one, which is used on pytest's thread."""

    broker: Broker  # a worker's is idle, since its link leads to the main one
    link: Link
    id: str = field(default_factory=lambda: os.urandom(6).hex())
    # Lets the run's processes, and no others, use the one that runs litellm. It is never stored.
    secret: str = field(default_factory=lambda: os.urandom(16).hex(), repr=False)
    started: float = field(default_factory=lambda: time.time())
    # What `--eval-baseline` names, as JSON, since a worker may not have the file.
    references: str | None = None
    is_worker: bool = False
    # Of a worker: xdist's `--dist` mode, and whether it has its own copy of the project's files.
    dist: str = "no"
    is_remote: bool = False
    # Under `--eval-defer-gates`, the files that have a selected item in any shard.
    chosen_files: set[Path] = field(default_factory=set)
    interrupted_by: str | None = None  # such as Ctrl-C, SIGTERM or `pytest.exit`
    # Under xdist, the node ids that the workers selected. The main process has no items then.
    selected: Sequence[str] = ()


STATE = pytest.StashKey[RunState]()

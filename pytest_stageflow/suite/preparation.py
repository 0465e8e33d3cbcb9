"""What is found out about a suite while its target and graders are made ready to run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.readers.files import Overlay
from pytest_stageflow.suite.loading import Suite
from pytest_stageflow.suite.mutators import Mutation
from pytest_stageflow.suite.rules import Prompt
from pytest_stageflow.suite.spec import ModelSpec
from pytest_stageflow.suite.templates import Template

_JINJA_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)


@dataclass
class Preparation:
    """The one object that targets, graders and planning write their findings to.

    Each variant and each mutant has its own, which its `Plan` owns. It is filled during collection,
    on pytest's thread, and only read after that.
    """

    suite: Suite
    mutation: Mutation | None = None  # for a mutant: what to change in every prompt
    warnings: list[SuiteError] = field(default_factory=list)
    files: set[Path] = field(default_factory=set)  # those read, so that drift reports can name them
    overlay: Overlay = field(default_factory=Overlay)  # in force while the target is prepared
    # Plugins and skills, and the files of those and of hooks, which are used as a trial runs.
    copied_folders: list[Path] = field(default_factory=list)
    copied_files: set[Path] = field(default_factory=set)
    prompts: list[Prompt] = field(default_factory=list)  # what rules may quote
    model: ModelSpec | None = None  # the model under test, if the plugin is what calls it

    def choose_model(self, own: ModelSpec | None) -> ModelSpec:
        """Settle the model under test, given the one that the target names, and note it."""
        self.model = self.suite.target_model(own)
        return self.model

    def note_copied(self, folders: Iterable[Path], files: Iterable[Path]) -> None:
        """Note the files that a trial copies or runs, and the folders in which they were found."""
        self.copied_folders += folders
        self.copied_files.update(files)
        self.files.update(self.copied_files)

    def prompt(self, text: str, where: Location | None) -> str:
        """Note a text for the model under test, and return what to send: a mutant's differs."""
        self.prompts.append(Prompt(text, where or self.suite.where))
        return text if self.mutation is None else self.mutation.applied_to(text)

    def prompt_template(self, template: Template) -> Template:
        """As `prompt`, for a template."""
        text = self.prompt(template.source, template.where)
        # A comment never reaches the model. Its line ends stay, so that lines keep their numbers.
        sent = _JINJA_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), template.source)
        self.prompts[-1] = Prompt(sent, template.where)
        return template if text == template.source else Template(text, template.where)

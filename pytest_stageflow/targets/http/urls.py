"""A URL with templates in its path or query."""

import re
from typing import Any
from urllib.parse import quote

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.suite.templates import Template
from pytest_stageflow.targets.variables import expanded, expanded_setting

_TEMPLATE = re.compile(r"\{[{%]")
_PAST_THE_HOST = re.compile(r"(https?://|\$\{)[^/?#]+[/?]")


class Url:
    """The `url` key. Values are percent-encoded, and none can stand where the host is named."""

    def __init__(self, source: str, where: Location) -> None:
        if not source.startswith(("http://", "https://", "${")):
            raise SuiteError("the URL has no scheme", "start it with http:// or https://", where)
        found = _TEMPLATE.search(source)
        self._start = source[: found.start()] if found else source
        self._rest = Template(source[len(self._start) :], where, escape=_escaped)
        self.names = self._rest.names
        self._check_host(self._start)

    def _check_host(self, start: str) -> None:
        if self._rest.source and not _PAST_THE_HOST.match(start):
            fix = 'put a "/" or "?" before it, and take the host from ${NAME} if it varies'
            raise SuiteError("a template cannot be part of the URL's host", fix, self._rest.where)

    def learn_secrets(self, headers: dict[str, str], secrets: Secrets) -> None:
        """Note the credentials in the URL as it is written. A case's data is none."""
        expanded_setting(self._start + self._rest.source, secrets)
        fixed = re.sub(r"\{\{.*?\}\}|\{%.*?%\}", "", self._start + self._rest.source)
        secrets.learn_request(expanded(fixed), headers)

    def rest(self, input: Any, names: dict[str, Any]) -> str:
        """The part from the first template on. Raises SuiteError if the case does not fit it."""
        text = self._rest.render(input, **names)
        if self._rest.source and "?" not in self._start:
            path = self._start.rpartition("/")[2] + text.partition("?")[0]
            if {".", ".."} & set(path.split("/")):
                problem = 'a value of "." or ".." would lead to another path'
                raise SuiteError(problem, "send it in the query or the body", self._rest.where)
        return text

    def filled(self, input: Any, names: dict[str, Any]) -> str:
        start = expanded(self._start)
        self._check_host(start)
        # A `${NAME}` in a case's data has been escaped by now, so it is not expanded.
        return start + expanded(self.rest(input, names))


def _escaped(text: str) -> str:
    return quote(text, safe="")

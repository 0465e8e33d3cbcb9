"""Classes that are imported when a suite first names them."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any


class LazyTypes(UserDict[str, Any]):
    """Classes by name. One may be given as "module:Class", with a module of this package."""

    def __getitem__(self, name: str) -> Any:
        kind = self.data[name]
        return resolve_name(f"pytest_stageflow.{kind}") if isinstance(kind, str) else kind

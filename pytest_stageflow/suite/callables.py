"""Finding the user's function that `module:function` or `file.py:function` names."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_stageflow.core.data import digest
from pytest_stageflow.core.errors import Location, SuiteError, suggest
from pytest_stageflow.readers.files import require_file

_PACKAGE = Path(__file__).parent.parent


def describe_crash(error: BaseException) -> str:
    """An exception in one line, with the innermost place that is the user's own code."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(("<", str(_PACKAGE), sys.prefix, sys.base_prefix))
    ]
    if not frames:
        return text
    return f"{text} (at {Location(Path(frames[-1].filename), frames[-1].lineno)})"


def load_callable(reference: Any, where: Location) -> Callable[..., Any]:
    """Import the function that `reference` names. Files are found from the folder of `where`."""
    if callable(reference):
        return reference  # type: ignore[no-any-return]
    module, _, name = str(reference).rpartition(":")
    if not module or not name:
        fix = 'write "module:function" or "file.py:function"'
        raise SuiteError(f'"{reference}" does not name a function', fix)
    found: Any = load_module(module, where)
    for part in name.split("."):
        if not hasattr(found, part):
            public = [own for own in dir(found) if not own.startswith("_")]
            raise SuiteError(f'{module} has no "{part}"', suggest(part, public, "define it there"))
        found = getattr(found, part)
    if not callable(found):
        raise SuiteError(f'"{reference}" is not a function', "name something that can be called")
    return found  # type: ignore[no-any-return]


def load_module(module: str, where: Location) -> ModuleType:
    """Import a module by its name, or by its file's path from the folder of `where`."""
    try:
        return _module(module, where.path.parent)
    except SuiteError:
        raise
    except (Exception, SystemExit) as error:
        fix = "correct or install it, or give its path: folder/file.py:function"
        raise SuiteError(f"{module} cannot be imported: {describe_crash(error)}", fix) from None


def _module(module: str, folder: Path) -> ModuleType:
    if module.endswith(".py"):
        return _from_file(require_file(folder / module).resolve())
    parts = module.split(".")
    for base in (folder, *folder.parents):
        stem = base.joinpath(*parts)
        for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
            # Beside the suite it wins; further up, only where Python finds no such module.
            if path.is_file() and (base == folder or not _importable(parts[0])):
                return _from_file(path.resolve())
    return importlib.import_module(module)


def _importable(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def _from_file(path: Path) -> ModuleType:
    """Import a file under its usual name, so that fixtures can patch the same module."""
    top = path.parent if path.name == "__init__.py" else path.with_suffix("")
    parts = [top.name]
    while (top.parent / "__init__.py").is_file():
        top = top.parent
        parts.insert(0, top.name)
    if str(top.parent) not in sys.path:
        sys.path.insert(0, str(top.parent))
    importlib.invalidate_caches()
    if all(part.isidentifier() for part in parts) and _imports_as(".".join(parts), path):
        return importlib.import_module(".".join(parts))
    return _import_under_unique_name(path)


def _imports_as(name: str, path: Path) -> bool:
    """Whether importing `name` would load this very file."""
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def _import_under_unique_name(path: Path) -> ModuleType:
    """For a file whose name is taken, as when two folders each have an `app.py`."""
    name = f"_stageflow_{digest(str(path))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]

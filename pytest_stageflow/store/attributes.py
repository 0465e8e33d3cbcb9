"""Telling git how to treat the files that a run writes."""

from pathlib import Path


def mark_generated(file: Path, pattern: str, attributes: str) -> None:
    """Give `pattern` a line in the `.gitattributes` beside `file`, unless it has one."""
    path = file.with_name(".gitattributes")
    lines = path.read_bytes().splitlines() if path.exists() else []
    if not any(line.split()[:1] == [pattern.encode()] for line in lines):
        path.write_bytes(b"\n".join([*lines, f"{pattern} {attributes}\n".encode()]))

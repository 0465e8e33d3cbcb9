"""Traces into a dataset file, with an account of every trace that is not in it."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_stageflow.calls.secrets import Secrets
from pytest_stageflow.core.data import count, digest
from pytest_stageflow.core.errors import Location, SuiteError
from pytest_stageflow.core.storage import write_atomically
from pytest_stageflow.importers.traces.cases import ATTACHMENT_TAG, UNREADABLE, NoCaseError, case_of
from pytest_stageflow.importers.traces.spans import Span

Row = dict[str, Any]


@dataclass
class Imported:
    """The cases, and the ids of the other traces by the reason for which each was left out."""

    rows: list[Row] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    redacted: set[str] = field(default_factory=set)


def convert(traces: dict[str, list[Span]], secrets: Secrets) -> Imported:
    """A case for each trace that gives one, with no secrets and no duplicates."""
    imported, seen = Imported(), set()
    for trace_id, spans in traces.items():
        try:
            original = case_of(spans)
        except (NoCaseError, RecursionError) as error:
            reason = str(error) if isinstance(error, NoCaseError) else UNREADABLE
            imported.left_out[reason].append(trace_id)
            continue
        row = secrets.hide(original)
        content = digest(_without_ids([row["input"], row["output"]]))
        if content in seen:
            imported.left_out["the same input and output as an earlier trace"].append(trace_id)
            continue
        seen.add(content)
        imported.rows.append(row)
        if row != original:
            imported.redacted.add(row["id"])
    return imported


def _without_ids(data: Any) -> Any:
    """Providers give each tool call a random id, which makes no conversation a new one."""
    if isinstance(data, dict):
        return {k: _without_ids(v) for k, v in data.items() if k not in ("id", "tool_call_id")}
    return [_without_ids(item) for item in data] if isinstance(data, list) else data


def sample(imported: Imported, limit: int, seed: int) -> None:
    """Keep `limit` cases. Ranking by a hash picks the same ones in any order and any Python."""
    ranked = sorted((row["id"] for row in imported.rows), key=lambda name: digest([seed, name]))
    for trace_id in ranked[limit:]:
        imported.left_out[f"not in the sample of {limit:,} with seed {seed}"].append(trace_id)
    kept = set(ranked[:limit])
    imported.rows = [row for row in imported.rows if row["id"] in kept]


def check_destination(out: Path, sources: list[Path], *, may_replace: bool) -> None:
    """Refuse a path that a suite could not read, or whose file would be lost."""
    if out.suffix.lower() not in (".jsonl", ".ndjson"):
        raise SuiteError("the dataset is written as JSON Lines", "end it in .jsonl", Location(out))
    if out.exists() and any(source.exists() and out.samefile(source) for source in sources):
        raise SuiteError("this is the file of traces", "give --out another name", Location(out))
    if out.exists() and not may_replace:
        fix = "give --out another name, or add --force to replace it"
        raise SuiteError("the file exists", fix, Location(out))


def write(rows: list[Row], out: Path) -> None:
    lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    try:
        # A tracer that shortens text may cut a character in half, which UTF-8 cannot hold.
        write_atomically(out, (line.encode(errors="replace").decode() for line in lines))
    except OSError as error:
        problem = f"the file cannot be written: {error.strerror}"
        raise SuiteError(problem, "give --out another path", Location(out)) from None


def describe(imported: Imported) -> str:
    """How many traces gave a case, and why the others did not."""
    left_out = Counter({reason: len(ids) for reason, ids in imported.left_out.items()})
    total = len(imported.rows) + left_out.total()
    lines = [f"{count(total, 'trace')} gave {count(len(imported.rows), 'case')}."]
    for reason, number in left_out.most_common():
        lines.append(f"  {number:,} left out: {reason} (first: {imported.left_out[reason][0]})")
    if redacted := sum(row["id"] in imported.redacted for row in imported.rows):
        lines.append(f"Secrets were removed from {count(redacted, 'case')}.")
    if tagged := sum("tags" in row for row in imported.rows):
        lines.append(
            f"{count(tagged, 'case')} lost an image or a file: see the tag {ATTACHMENT_TAG}."
        )
    return "\n".join(lines)

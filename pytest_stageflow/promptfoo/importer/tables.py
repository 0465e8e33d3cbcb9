"""Tests in CSV: the columns that start with two underscores, and assertions written as text."""

import re
from pathlib import Path
from typing import Any

from pytest_stageflow.core.errors import Location, SuiteError, nearest
from pytest_stageflow.readers.tables import read_cells

# A cell that starts with another word is the text to equal, so types that are lost are here too.
_TYPES = """
    answer-relevance bleu classifier contains contains-all contains-any contains-html contains-json
    contains-sql contains-xml context-faithfulness context-recall context-relevance
    conversation-relevance cost equals factuality finish-reason g-eval gleu guardrails icontains
    icontains-all icontains-any is-html is-json is-refusal is-sql is-valid-function-call
    is-valid-openai-function-call is-valid-openai-tools-call is-xml javascript latency levenshtein
    llm-rubric meteor model-graded-closedqa model-graded-factuality moderation perplexity
    perplexity-score pi python regex rouge-n ruby search-rubric similar similar:cosine similar:dot
    similar:euclidean starts-with tool-call-f1 webhook word-count agent-rubric skill-used
    trace-error-spans trace-span-count trace-span-duration
""".split()  # noqa: SIM905
_ASSERTION = re.compile(
    rf"((?:not-)?(?:{'|'.join(sorted(_TYPES, key=len, reverse=True))}|fn|eval|grade))"
    r"(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?",
    re.DOTALL,
)
_LIKE_A_TYPE = re.compile(r"([a-z][a-z\d-]+)(\([\d.]+\))?:(?!//)|(?:not-)?(?:is|contains)-[a-z-]+$")
_NEARLY_EXPECTED = re.compile(r"_+ ?expect\w*", re.IGNORECASE)
_OTHER_NAMES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
# The thresholds of a cell that gives none, which differ from those of an assertion in YAML.
_THRESHOLDS = {"similar": 0.8} | dict.fromkeys(
    ("answer-relevance", "context-faithfulness", "context-recall", "context-relevance"), 0.75
)
_THRESHOLDS |= dict.fromkeys(("cost", "latency", "levenshtein"), 0.75)


def read_table(path: Path) -> list[tuple[Location, dict[str, str]]]:
    lines = read_cells(path)
    if not lines:
        return []
    header = [name.strip() for name in lines[0][1]]
    for name in header:
        if _NEARLY_EXPECTED.fullmatch(name) and not name.startswith("__expected"):
            problem = f'the column "{name}" checks nothing'
            raise SuiteError(problem, "name it __expected", Location(path, lines[0][0]))
    rows = []
    for line, cells in lines[1:]:
        if any(cell.strip().startswith("__expected") for cell in cells):
            problem = "this looks like the header, but is not the first row"
            raise SuiteError(problem, "remove the rows above it", Location(path, line))
        if len(cells) != len(header):
            problem = f"this row has {len(cells)} cells, and the header has {len(header)}"
            raise SuiteError(problem, "quote a cell that holds a comma", Location(path, line))
        pairs = zip(header, cells, strict=True)
        rows.append((Location(path, line), {name: cell for name, cell in pairs if name}))
    return rows


def assertion_from_cell(cell: str) -> dict[str, Any]:
    if cell.startswith("file://") and re.search(r"\.(py|[cm]?[jt]s)(:\w+)?$", cell):
        return {"type": "python" if ".py" in cell else "javascript", "value": cell}
    found = _ASSERTION.fullmatch(cell)
    word = None if found else _LIKE_A_TYPE.match(cell)
    kind = (word[1] or word[0]) if word else ""
    if word and ("-" in kind or word[2] or nearest(kind, [*_TYPES, "trajectory", "rouge"], 0.85)):
        # A type of another release, or a misspelt one. As a text to equal it would check the
        # wrong thing, so it goes on as a type, and is listed as lost.
        return {"type": kind, "value": cell[word.end() :].strip()}
    if found is None or (found[1] in _OTHER_NAMES and found[3] is None):
        return {"type": "equals", "value": cell}
    kind = _OTHER_NAMES.get(found[1], found[1])
    threshold = float(found[2]) if found[2] else _THRESHOLDS.get(kind.removeprefix("not-"))
    return {"type": kind, "value": (found[3] or "").strip() or None, "threshold": threshold}


def test_from_row(row: dict[str, str]) -> dict[str, Any]:
    """The row as a test in YAML would be."""
    test: dict[str, Any] = {"vars": {}, "options": {}, "metadata": {}}
    checks = {}
    for name, cell in row.items():
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif not cell.strip():
            continue
        elif name.startswith("__expected"):
            checks[name] = assertion_from_cell(cell.strip())
        elif name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = cell
        elif name in ("__description", "__providerOutput", "__threshold"):
            test[name[2:]] = cell
        elif name.startswith("__metadata:") and name.endswith("[]"):
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
            test["metadata"][name.removeprefix("__metadata:")[:-2]] = items
        elif name.startswith("__metadata:"):
            test["metadata"][name.removeprefix("__metadata:")] = cell
    for name, check in checks.items():
        check["metric"] = row.get("__metric") or None
        check["threshold"] = row.get(f"__config:{name}:threshold") or check.get("threshold")
    return test | {"assert": list(checks.values())}

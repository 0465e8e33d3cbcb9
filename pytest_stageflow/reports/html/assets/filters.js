// Which trials the grid shows, and the controls that choose them.

const FILTERS = ["search", "outcome", "suite", "tag", "grader"];
const searchTexts = new Map();

function searchText(cell) {
  if (!searchTexts.has(cell)) {
    const { reason, steps, files, grades, data } = detailsOf(cell);
    const said = steps.map((step) => step.text ?? [step.tool, step.args, step.result]);
    const own = [cell.row.id, cell.row.title, cell.row.tags, reason, said, files];
    const every = [own, grades.map((grade) => grade.reason), data.map(([, text]) => text)];
    searchTexts.set(cell, every.join().toLowerCase());
  }
  return searchTexts.get(cell);
}

// With a grader chosen, a square stands for that grader's grade, if it gave one.
function outcomeOf(cell, { grader }) {
  return grader ? cell.grades.find(([id]) => id === grader)?.[1] : cell.outcome;
}

function matcher(filter) {
  const words = filter.search.toLowerCase().split(/\s+/).filter(Boolean);
  return (cell) => {
    const outcome = outcomeOf(cell, filter);
    if (!outcome || (filter.tag && !cell.row.tags.includes(filter.tag))) return false;
    const isWanted = ["", outcome, ...cell.row.flags].includes(filter.outcome);
    return isWanted && words.every((word) => searchText(cell).includes(word));
  };
}

function filterBar(filter, onChange) {
  function control(tag, name, title, attributes, ...children) {
    const oninput = (event) => onChange({ [name]: event.target.value });
    const input = el(tag, { name, oninput, id: `filter-${name}`, ...attributes }, children);
    input.value = filter[name];
    return el("div.field", el("label", { for: input.id }, title), input);
  }
  function choice(name, title, values) {
    const every = [...new Set([...values, filter[name]])].filter(Boolean);
    const options = every.map((value) => el("option", { value }, value));
    return control("select", name, title, {}, el("option", { value: "" }, "All"), options);
  }
  const rows = report.suites.flatMap((suite) => suite.cases);
  const outcomes = ["passed", "failed", "error", "skipped", ...rows.flatMap((row) => row.flags)];
  const graders = report.suites.flatMap((suite) => suite.graders.map((grader) => grader.id));
  const hint = "Cases, replies, tool calls, reasons";
  return el(
    "div.filters",
    { role: "search" },
    control("input", "search", "Search", { type: "search", placeholder: hint }),
    choice("outcome", "Outcome", outcomes),
    choice(
      "suite",
      "Suite",
      report.suites.map((suite) => suite.name),
    ),
    choice("tag", "Tag", rows.flatMap((row) => row.tags).sort()),
    choice("grader", "Grader", graders.sort()),
  );
}

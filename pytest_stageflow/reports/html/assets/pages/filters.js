// Which trials the grid shows, and the controls that choose them.

const FILTERS = ["search", "in", "outcome", "suite", "tag", "grader", "group"];

const isAsked = (step) => ["user", "input"].includes(step.role);
const dataNamed = (data, wanted) => data.filter(([name]) => name === wanted).map(([, t]) => t);
const stepsIn = (timeline) => timeline?.calls.flatMap((call) => call.steps) ?? [];
// "é" may be one character, or an "e" and an accent.
const searchable = (text) => text.toLowerCase().normalize("NFC");

// The parts of a trial to which a search can be held.
const SCOPES = {
  replies: {
    title: "Replies",
    texts: ({ steps }) => steps.filter((s) => !s.isGiven && !isAsked(s)).map((s) => s.text),
  },
  inputs: {
    title: "Inputs",
    texts: ({ steps, data }) => [
      steps.filter((step) => step.isGiven || isAsked(step)).map((step) => step.text),
      dataNamed(data, "Input"),
    ],
  },
  tools: {
    title: "Tool calls and files",
    texts: ({ steps, files, timeline }) => [
      [...steps, ...stepsIn(timeline)].map((step) => [step.tool, step.args, step.result]),
      files.map(({ name, text, diff }) => [name, text, diff.map((each) => each[2].join(""))]),
    ],
  },
  calls: {
    title: "Model calls",
    texts: ({ timeline }) => [
      stepsIn(timeline).map((step) => step.text),
      timeline?.calls.map(({ name, error }) => [name, error]),
    ],
  },
  reasons: {
    title: "Reasons",
    texts: ({ reason, grades }) => [reason, grades.map((grade) => grade.reason)],
  },
};

function everyText(details, { id, title, tags }) {
  const others = ["Expected", "Payload"].map((name) => dataNamed(details.data, name));
  return [id, title, tags, others, Object.values(SCOPES).map((scope) => scope.texts(details))];
}

const searchTexts = new Map();

// The parts are joined by a character that nobody types, so that no phrase runs across two.
function searchText(cell, scope) {
  const key = `${cell.number} ${scope}`;
  if (!searchTexts.has(key)) {
    const texts = (SCOPES[scope]?.texts ?? everyText)(detailsOf(cell), cell.row);
    searchTexts.set(key, searchable(texts.flat(Infinity).filter(Boolean).join("\0")));
  }
  return searchTexts.get(key);
}

// A pattern for each word and each phrase in quotes. A phone's keyboard makes the quotes curly.
function searchPatterns(search) {
  const terms = searchable(search).matchAll(/["“”„]([^"“”„]*)["“”„]?|\S+/g);
  return [...terms].map(([word, phrase]) => {
    const literal = (phrase ?? word).trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    return new RegExp(literal.replace(/\s+/g, "\\s+"));
  });
}

// With a grader chosen, a square stands for that grader's grade, if it gave one.
function outcomeOf(cell, { grader }) {
  return grader ? cell.grades.find(([id]) => id === grader)?.[1] : cell.outcome;
}

function matcher(filter) {
  const patterns = searchPatterns(filter.search);
  const grouped = filter.group && trialsOfGroup(filter.group);
  return (cell) => {
    if (grouped && !grouped.has(cell.number)) return false;
    const outcome = outcomeOf(cell, filter);
    if (!outcome || (filter.tag && !cell.row.tags.includes(filter.tag))) return false;
    const kinds = ["", outcome, ...cell.row.flags, cell.isXfailed && "xfailed"];
    const isWanted = kinds.includes(filter.outcome);
    return isWanted && patterns.every((pattern) => pattern.test(searchText(cell, filter.in)));
  };
}

function filterBar(filter, onChange) {
  const oninput = ({ target }) => onChange({ [target.name]: target.value });
  function choice(name, title, values) {
    const every = [...new Set([...values, filter[name]])].filter(Boolean);
    const titles = [["", "All"], ...every.map((value) => [value, value])];
    return field("select", title, filter[name], { name, oninput }, options(titles));
  }
  const rows = report.suites.flatMap((suite) => suite.cases);
  // "xfailed" is what pytest counts. The mark `xfail` is only one of the ways to get there.
  const flags = rows.flatMap((row) => row.flags).filter((flag) => flag !== "xfail");
  const xfailed = cells.some((cell) => cell.isXfailed) && "xfailed";
  const outcomes = ["passed", "failed", "error", "skipped", xfailed, ...flags];
  const graders = report.suites.flatMap((suite) => suite.graders.map((grader) => grader.id));
  const suites = report.suites.map((suite) => suite.name);
  const groups = everyGroup().map((group) => group.title);
  const scopes = Object.entries(SCOPES).map(([name, scope]) => [name, scope.title]);
  const search = { name: "search", type: "search", dir: "auto", "aria-keyshortcuts": "/", oninput };
  return el(
    "div.filters",
    { role: "search" },
    field("input", "Search", filter.search, { ...search, placeholder: 'Words, or "a phrase"' }),
    field(
      "select",
      "Look in",
      filter.in,
      { name: "in", oninput },
      options([["", "Everything"], ...scopes]),
    ),
    choice("outcome", "Outcome", outcomes),
    choice("suite", "Suite", suites),
    choice("tag", "Tag", rows.flatMap((row) => row.tags).sort()),
    choice("grader", "Grader", graders.sort()),
    groups.length > 0 && choice("group", "Failure group", groups),
  );
}

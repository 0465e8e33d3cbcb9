// The small parts that every page uses. A tone always comes with a sign and a word.

const SIGNS = { good: "✓", bad: "✕", warn: "!", plain: "–" };
const OUTCOMES = {
  passed: { tone: "good", title: "Passed" },
  failed: { tone: "bad", title: "Failed" },
  error: { tone: "warn", title: "Error" },
  skipped: { tone: "plain", title: "Skipped" },
  kept: { tone: "good", title: "Kept" },
  broken: { tone: "bad", title: "Broken" },
  did_not_arise: { tone: "plain", title: "Did not arise" },
};
// A wrong answer should fail, so here a pass is the bad news.
const OUTCOMES_IF_WRONG = {
  ...OUTCOMES,
  passed: { tone: "bad", title: "Got through" },
  failed: { tone: "good", title: "Caught" },
};
const outcomesFor = (cell) => (cell.shouldFail ? OUTCOMES_IF_WRONG : OUTCOMES);

const sign = (tone) => el(`span.sign.${tone}`, { "aria-hidden": "true" }, SIGNS[tone]);
const chip = (text) => el("span.chip", text);
const facts = (items) =>
  el(
    "ul.facts",
    items.map((item) => el("li", item)),
  );
const notes = (items) =>
  items.length > 0 &&
  el(
    "ul.notes",
    items.map((item) => el("li", item)),
  );
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Passes over the outcomes that are no skips, as in "2/3".
function tally(outcomes) {
  const ran = outcomes.filter((outcome) => outcome && outcome !== "skipped");
  return ran.length ? `${ran.filter((outcome) => outcome === "passed").length}/${ran.length}` : "-";
}

// A labelled input or select. `attributes` must have its `name`.
function field(tag, title, value, attributes, ...children) {
  const input = el(tag, { id: `field-${attributes.name}`, ...attributes }, children);
  input.value = value;
  return el("div.field", el("label", { for: input.id }, title), input);
}

const options = (titles) => titles.map(([value, title]) => el("option", { value }, title));

function badge({ tone, title }) {
  return el(`span.badge.${tone}`, tone !== "plain" && sign(tone), title);
}

function pageHead(title, lead) {
  return el("header.page-head", el("h1", title), lead && el("p.muted", lead));
}

function crumbs(...steps) {
  const items = steps.map(([text, href]) => el("li", href ? el("a", { href }, text) : text));
  return el("nav.crumbs", { "aria-label": "Breadcrumb" }, el("ol", items));
}

function emptyState(title, text) {
  return el("div.panel.empty", el("h2", title), el("p.muted", text));
}

function pairs(selector, entries) {
  return el(
    selector,
    entries.map(([name, value]) => el("div", el("dt", name), el("dd", value))),
  );
}

function tableRow(head, values) {
  return el(
    "tr",
    el("th", { scope: "row" }, head),
    values.map((value) => el("td", value)),
  );
}

function table(columns, body) {
  const head = el(
    "thead",
    el(
      "tr",
      columns.map((name) => el("th", { scope: "col" }, name)),
    ),
  );
  return el("div.scrolls", el("table", head, body));
}

// One run as a square. `outcome` may be a grader's or a rule's, in place of the trial's own.
function square(tag, cell, outcome, attributes) {
  const { tone, title } = outcomesFor(cell)[outcome];
  const label = visible(`${cell.row.id}, run ${cell.repeat}: ${title}`);
  const named = { title: label, "aria-label": label, ...attributes };
  return el(`${tag}.cell.${tone}`, named, SIGNS[tone]);
}

// Fills `parent` with the first items, and gives the button that adds more.
function paged(parent, items, size, render) {
  let shown = 0;
  const button = el("button.more", { onclick: () => more()?.querySelector("a")?.focus() });
  function more() {
    const added = items.slice(shown, shown + size).map((item, n) => render(item, shown + n));
    append(parent, added);
    shown += added.length;
    const left = items.length - shown;
    button.hidden = !left;
    fill(button, `Show ${Math.min(size, left)} more`, left > size && ` of ${left}`);
    return added[0];
  }
  more();
  return button;
}

// A disclosure whose content is made when it first opens.
function folded(title, render, isOpen = false) {
  const details = el("details", { open: isOpen ? "" : null }, el("summary", title));
  const complete = () => details.open && details.children.length < 2 && append(details, [render()]);
  details.addEventListener("toggle", complete);
  complete();
  return details;
}

function commandLine(command) {
  return el("div.command", codeBlock(command), copyButton("Copy", command));
}

function copyButton(title, text) {
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      fill(button, "Copied");
    } catch {
      fill(button, "The browser refused");
    }
    setTimeout(() => fill(button, title), 2000);
  }
  const button = el("button", { onclick: copy, "aria-live": "polite" }, title);
  return button;
}

// The index of rules, and a page for each.

const NEAR_MISS = "A near miss only resembles a case for the rule: the rule must not be applied.";

function rulesPage() {
  const suites = report.suites.filter((suite) => suite.rules);
  const none = emptyState("No rules", "No suite in this run lists the rules of its prompt.");
  return [
    pageHead("Rules", "Each rule of a prompt, traced to the cases that test it."),
    suites.length ? el("div.stack", suites.map(ruleIndex)) : none,
  ];
}

function ruleIndex(suite) {
  const { counts, mutation, list } = suite.rules;
  const items = list.map((rule, n) =>
    el(
      "li",
      el("span.muted", n + 1),
      el(
        "div",
        el("p.chips", el("a.strong", { href: ruleLink(suite, rule.id) }, rule.id), chip(rule.kind)),
        el("p.text", rule.text),
      ),
      el(
        "div.standing",
        el("p.chips", badge(rule.status), rule.mutations.map((each) => badge(each))),
        facts([rule.kept, rule.evidence].filter(Boolean)),
      ),
    ),
  );
  const head = el(
    "header.panel-head",
    el("h2", suite.name),
    facts([counts, mutation].filter(Boolean)),
  );
  return el("section.panel.flush", head, el("ol.rules", items));
}

function rulePage(query) {
  const suite = suiteNamed(query.get("suite"));
  const list = suite?.rules?.list ?? [];
  const place = list.findIndex((rule) => rule.id === query.get("id"));
  if (place < 0) return null;
  const rule = list[place];
  const thread = el("ol.thread");
  const more = paged(thread, rule.tests, 20, ruleTest);
  const beside = (other, text) =>
    other && el("a", { href: ruleLink(suite, other.id) }, text(other.id));
  return el(
    "div.narrow",
    crumbs(
      [`All ${plural(list.length, "rule")}`, link("rules")],
      [suite.name],
      [`Rule ${place + 1}`],
    ),
    ruleHead(rule),
    thread,
    more,
    el(
      "nav.beside",
      { "aria-label": "Other rules" },
      el(
        "span",
        beside(list[place - 1], (id) => `← ${id}`),
      ),
      el(
        "span",
        beside(list[place + 1], (id) => `${id} →`),
      ),
    ),
  );
}

function ruleHead(rule) {
  return el(
    "header.panel.rule",
    el("div.title", el("h1", rule.id), chip(rule.kind)),
    el("div", facts([rule.written, rule.source].filter(Boolean)), el("blockquote.text", rule.text)),
    el("p.chips", badge(rule.status), rule.kept && el("strong", rule.kept), chip(rule.evidence)),
    el("p.muted", rule.summary),
    rule.mutations.map(({ tone, text }) => el(`p.callout.${tone}`, text)),
  );
}

function ruleTest(test, number) {
  const first = cells[test.groups[0][0].number];
  const said = () =>
    detailsOf(first).steps.findLast((s) => ["user", "input"].includes(s.role))?.text;
  const told = [
    [`The test case${test.written}`, test.title ?? said()],
    [`What the test expected${test.written}`, test.expected],
  ].filter(([, text]) => text);
  const name = el("a", { href: caseLink(first.row) }, test.case);
  return el(
    "li",
    el(`span.knot.${test.status.tone}`, { "aria-hidden": "true" }, number + 1),
    el(
      "article.panel",
      el("header.panel-head", el("h2", test.level), badge(test.status), facts([name])),
      test.isNearMiss && el("p.muted", NEAR_MISS),
      pairs(
        "dl.told",
        told.map(([title, text]) => [title, prose(text)]),
      ),
      el("p", el("strong", test.result), " ", test.routing),
      runViewer(test),
    ),
  );
}

// The squares of a case's runs, each of which shows its conversation below.
function runViewer(test) {
  const viewer = el("div.viewer");
  const buttons = new Map();
  function show(run, isOpen) {
    const cell = cells[run.number];
    const title = [
      `The conversation of run ${cell.repeat}`,
      cell.heading,
      OUTCOMES[run.word].title,
    ];
    buttons.forEach((button, other) => button.setAttribute("aria-pressed", other === run));
    fill(
      viewer,
      folded(title.filter(Boolean).join(" · "), () => runContent(cell), isOpen),
    );
  }
  function button(run) {
    buttons.set(
      run,
      square("button", cells[run.number], run.word, { onclick: () => show(run, true) }),
    );
    return buttons.get(run);
  }
  const groups = test.groups.map((runs) => [
    cells[runs[0].number].heading ?? "Each run",
    el("div.squares", runs.map(button)),
  ]);
  const own = test.groups[0];
  const telling = own.find((run) => run.word !== "kept");
  show(telling ?? own[0], Boolean(telling));
  return [pairs("dl.runs", groups), viewer];
}

function runContent(cell) {
  const { steps, grades, reason } = detailsOf(cell);
  return el(
    "div.stack",
    conversation(steps),
    cell.outcome === "error" && el("p.callout.text.warn", reason),
    gradeList(grades),
    el("a", { href: trialLink(cell) }, "Open this trial"),
  );
}

// One trial's page.

function trialPage(query) {
  const row = rowNamed(query.get("suite"), query.get("case"));
  const isMeant = (cell) =>
    ["repeat", "purpose", "rule", "mutated"].every(
      (key) => String(cell[key] ?? "") === (query.get(key) ?? ""),
    );
  const cell = row && [...row.trials, ...row.extras].find(isMeant);
  if (!cell) return null;
  const details = detailsOf(cell);
  const suite = cell.suite.name;
  const dropped = cell.suite.changes?.answers.find((each) => each.case === row.id);
  const panel = (title, ...content) => el("section.panel", el("h2", title), content);
  return [
    crumbs(["Trials", link("trials")], [suite, link("trials", { suite })], [`Run ${cell.repeat}`]),
    trialHead(cell, details),
    el(
      "div.trial",
      el(
        "div.stack",
        panel("Conversation", conversation(details.steps)),
        details.timeline && panel(details.timeline.title, timeline(details.timeline)),
        dropped && panel("This case, was and now", wasAndNow(dropped)),
        details.files.length > 0 && panel("Changed files", details.files.map(changedFile)),
        panel("Run it again", rerun(details.command)),
      ),
      el(
        "div.stack",
        panel(
          "Grades",
          gradeList(details.grades, (grade) => markInPlace(cell, grade), outcomesFor(cell)),
        ),
        panel("Details", pairs("dl.details", details.facts), dataFolds(details.data)),
      ),
    ),
  ];
}

function dataFolds(data) {
  return data.map(([name, text]) => folded(name, () => codeBlock(text), name === "Expected"));
}

function trialHead(cell, { reason, notes: asides }) {
  const { row, suite } = cell;
  const status = outcomesFor(cell)[cell.outcome];
  const rules = (suite.rules?.list ?? []).filter((rule) =>
    rule.tests.some((t) => t.case === row.id),
  );
  const links = [
    row.tags.map((tag) => el("a.chip", { href: link("trials", { tag }) }, tag)),
    rules.map((rule) => el("a.chip", { href: ruleLink(suite, rule.id) }, "Rule ", rule.id)),
  ];
  return el(
    "header.page-head",
    el("div.title", el("h1", row.id), badge(status), copyButton("Copy link", location.href)),
    row.title && el("p.muted", row.title),
    el("p.chips", links),
    reason && el(`p.callout.text.${status.tone}`, reason),
    notes(asides),
    otherRuns(cell),
  );
}

function otherRuns(current) {
  const groups = new Map();
  for (const cell of [...current.row.trials, ...current.row.extras]) {
    const name = [cell.heading ?? "Runs", cell.rule && `(${cell.rule})`].join(" ");
    const attributes = { href: trialLink(cell), "aria-current": cell === current && "page" };
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(square("a", cell, cell.outcome, attributes));
  }
  return pairs(
    "dl.runs",
    [...groups].map(([name, squares]) => [name, el("div.squares", squares)]),
  );
}

function changedFile({ name, isDeleted, diff, text }, number) {
  const title = [el("code", name), " ", isDeleted && chip("deleted")];
  if (isDeleted && !diff.length) return el("p.chips", title);
  return folded(title, () => (diff.length ? diffBlock(diff) : codeBlock(text)), number < 3);
}

function rerun(command) {
  const advice =
    "From pytest's root folder. With `--eval-cache=refresh` the model is asked afresh.";
  return [commandLine(command), el("div.muted", paragraph(advice))];
}

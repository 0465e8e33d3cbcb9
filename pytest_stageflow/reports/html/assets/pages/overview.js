// The first page: the verdict, then a card for each suite.

const CASES_LINKED = 5;
const NOTES_AT_ONCE = 20;
const GRADERS_SHOWN = 10;
const TAGS_SHOWN = 8;

function overviewPage() {
  const urgency = (suite) => ["warn", "bad"].indexOf(suite.status.tone);
  const suites = report.suites.toSorted((one, other) => urgency(other) - urgency(one));
  const list = el("div.stack");
  const more = paged(list, suites, 30, suiteCard);
  const asides = report.remarks.filter((each) => each.tone === "plain");
  const choices = report.comparisons
    .filter((each) => each.choice && each.isChoiceAsked)
    .map(choicePanel);
  const regressed = suites.filter((suite) => suite.changes?.hasRegressed);
  const groups = suites.filter((suite) => suite.groups.length).map(groupsPanel);
  const faults = suites.filter((suite) => suite.faults.length).map(faultsPanel);
  return [
    el("div.stack", verdictPanel(), regressed.map(changesPanel), faults, choices, groups),
    suites.length > 0 && [el("h2.section", "Suites"), list, more],
    asides.length > 0 && [el("h2.section", "Notes"), el("div.panel.flush", remarkList(asides))],
  ];
}

function verdictPanel() {
  const { tone, title } = report.status;
  const words = el("div", el("h1", title), el("p", report.tally), facts(report.facts));
  const remarks = report.remarks.filter((each) => each.tone !== "plain");
  return el(`section.verdict.${tone}`, el("header", sign(tone), words), remarkList(remarks));
}

function remarkList(remarks) {
  const list = el("ul.remarks");
  return [list, paged(list, remarks, 10, remarkItem)];
}

function remarkItem(remark) {
  const { suite, cases } = remark;
  const named = new Set(cases);
  const rows = suiteNamed(suite)?.cases.filter((row) => named.has(row.id)) ?? [];
  const onlyNamesCases = rows.length > 0 && remark.notes.every((note) => named.has(note));
  const subject = suite && el("a.strong", { href: link("trials", { suite }) }, suite);
  return el(
    "li",
    el("div", badge(remark)),
    el(
      "div",
      el("p.lead", subject, remark.text && el("span", remark.text)),
      !onlyNamesCases && remarkNotes(remark.notes),
      caseChips("Open", rows, remark.isAboutWrongAnswers ? wrongAnswerLink : caseLink),
      remark.accept && el("p.muted", "If the drop is meant, accept it where the suite last ran:"),
      remark.accept && commandLine(remark.accept),
    ),
  );
}

function remarkNotes(texts) {
  const list = el("ul.notes");
  return texts.length > 0 && [list, paged(list, texts, NOTES_AT_ONCE, (text) => el("li", text))];
}

function wrongAnswerLink(row) {
  const wrong = row.extras.find((cell) => cell.shouldFail);
  return wrong ? trialLink(wrong) : caseLink(row);
}

function caseChips(lead, rows, linkTo = caseLink) {
  const chipOf = (row) => el("a.chip", { href: linkTo(row) }, row.id);
  const [shown, others] = [rows.slice(0, CASES_LINKED), rows.slice(CASES_LINKED)];
  const onclick = () => more.replaceWith(...others.map(chipOf));
  const more = others.length > 0 && el("button", { onclick }, `and ${others.length} more`);
  return rows.length > 0 && el("p.chips.cases", el("span", lead), shown.map(chipOf), more);
}

function suiteCard(suite) {
  const title = el("h3", el("a", { href: link("trials", { suite: suite.name }) }, suite.name));
  const matrices = suite.graders.filter((grader) => grader.matrix).map(confusionMatrix);
  return el(
    "article.panel.card",
    el("header.panel-head", title, badge(suite.status), facts(suite.about)),
    suite.description && el("p.muted", suite.description),
    el("div.halves", suiteFigures(suite), el("div", graderTable(suite), tagRates(suite), matrices)),
  );
}

function suiteFigures(suite) {
  const isMiss = (cell) => ["failed", "error"].includes(cell.outcome);
  const { rate } = suite;
  const gates = suite.gates.map(({ passed, text }) =>
    el(
      "li",
      sign(passed ? "good" : "bad"),
      el("span", `Gate ${passed ? "passed" : "failed"}: `, text),
    ),
  );
  const rules = suite.rules && el("a", { href: link("rules") }, suite.rules.counts);
  const interval = rate.span ? `pass rate, 95% interval ${rate.span}` : "nothing was checked";
  return el(
    "div.figures",
    el("p.rate", el("strong", rate.text), el("span.muted", interval)),
    rate.span && el("div", dotAndRange(rate, rateLabel(rate)), axis(["0%", "100%"])),
    pairs("dl.tiles", suite.figures),
    facts([...suite.counts, ...suite.notes, ...(rules ? [rules] : [])]),
    el("ul.gates", gates),
    caseChips(
      "Missed",
      suite.cases.filter((row) => row.trials.some(isMiss)),
    ),
  );
}

function graderTable(suite) {
  if (!suite.graders.length) return null;
  const body = el("tbody");
  const more = paged(body, suite.graders, GRADERS_SHOWN, (grader) => {
    const name = el(
      "a",
      { href: link("trials", { suite: suite.name, grader: grader.id }) },
      grader.id,
    );
    const values = [el("span.muted", grader.role), meter(grader.rate), grader.tally];
    return tableRow([name, grader.notes.map((note) => el("small", note))], values);
  });
  return el("div.graders", table(["Grader", "Role", "Pass rate", "Passed"], body), more);
}

// Python has put the lowest rate first.
function tagRates({ name, tags }) {
  if (!tags.length) return null;
  const rates = tags.map(([tag, cases, rate]) => [
    [el("a", { href: link("trials", { suite: name, tag }) }, tag), el("small", cases)],
    rate,
  ]);
  const others = rates.slice(TAGS_SHOWN);
  return el(
    "div.tags",
    ratePlot(rates.slice(0, TAGS_SHOWN), "Pass rate by tag, with its 95% interval"),
    others.length > 0 && folded(plural(others.length, "more tag"), () => ratePlot(others)),
  );
}

function confusionMatrix({ id, matrix }) {
  const rows = matrix.rows.map((row, own) => {
    const counts = row.cells.map((times, column) => {
      const tone = !times ? "plain" : column === own ? "good" : "bad";
      return el(`span.count.${tone}`, { "--share": times / row.of }, times);
    });
    return tableRow(row.label, [...counts, ...row.scores]);
  });
  const columns = ["Expected ↓ Answered →", ...matrix.columns, "Precision", "Recall", "F1"];
  return el(
    "figure.matrix",
    el("figcaption", "Confusion matrix of ", id),
    table(columns, el("tbody", rows)),
    matrix.note && el("p.muted", matrix.note),
  );
}

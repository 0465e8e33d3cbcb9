// A judge's grades, one at a time, for a person to mark as right or wrong.

const DOUBTS = {
  votes: "Shown first: the judge's votes disagree on it.",
  repeats: "Shown first: the repeats of its case got different grades.",
};
const HOW_CHOSEN =
  "Grades on which votes or repeats disagree come first, and then the others in random order. " +
  "Only the random sample counts in the judge's rates, and it ends at the first grade that you " +
  "leave unmarked. The file says how each row was chosen.";

function labelPage(query) {
  const isMeant = ({ path, grader }) =>
    path === query.get("path") && grader === query.get("grader");
  const queue = query.has("path") ? report.queues.find(isMeant) : report.queues[0];
  if (!queue) {
    const none = emptyState("No judge gave a grade", "Labels measure a grader that asks a judge.");
    return query.has("path") ? null : [pageHead("Label"), none];
  }
  // Places count from 1. Without one, go on with the first grade that has no mark.
  const marks = marksOf(queue);
  const unmarked = queue.items.findIndex((item) => !marks[item.id]?.verdict);
  const place = Number(query.get("place")) || unmarked + 1 || queue.items.length + 1;
  const item = queue.items[place - 1];
  return [
    pageHead("Label", "Mark the judge's grades, and measure it against your marks."),
    el("div.toolbar", queueChoice(queue), labelSteps(queue, place)),
    el(
      "div.trial.labelling",
      item ? labelledOutput(item) : emptyState("That was the last grade", "Download your labels."),
      el("div.stack", item && gradeToMark(queue, place), samplePanel(queue)),
    ),
  ];
}

function queueChoice(current) {
  const titles = report.queues.map(({ path, grader }, n) => [n, `${grader} in ${path}`]);
  const oninput = ({ target }) => (location.hash = labelLink(report.queues[target.value]));
  const chosen = report.queues.indexOf(current);
  return field("select", "Judge", chosen, { name: "judge", oninput }, options(titles));
}

// Drawn at once, and not on the address's event, so that a quick second key marks the next grade.
function goToPlace(queue, place) {
  setAddress(labelLink(queue, place));
  showPage();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function labelSteps(queue, place) {
  const total = queue.items.length;
  function step(title, key, to) {
    const disabled = to >= 1 && to <= total ? null : "";
    const attributes = { onclick: () => goToPlace(queue, to), "aria-keyshortcuts": key, disabled };
    return el("button", attributes, title, keyHint(key));
  }
  const where = el("span.muted", { role: "status" }, place <= total && `${place} of ${total}`);
  return el("div.chips", step("Previous", "k", place - 1), where, step("Next", "j", place + 1));
}

function labelledOutput(item) {
  const cell = item.cell;
  const { steps, files, data } = detailsOf(cell);
  const name = el("h2", el("a", { href: trialLink(cell) }, cell.row.id));
  const times = item.numbers.length > 1 && `the same in ${item.numbers.length} runs`;
  return el(
    "section.panel",
    el("header.panel-head", name, facts([cell.suite.name, times || `run ${cell.repeat}`])),
    conversation(steps),
    files.map(changedFile),
    dataFolds(data),
  );
}

function gradeToMark(queue, place) {
  const item = queue.items[place - 1];
  const grade = detailsOf(item.cell).grades.find((each) => each.id === queue.grader);
  const controls = markControls(queue, item, () => goToPlace(queue, place + 1));
  const why = queue.first.has(item) ? DOUBTS[item.doubt] : "Drawn at random.";
  return el(
    "section.panel",
    el("h2", "The judge's grade"),
    gradeList([grade], () => controls),
    el("small", why),
  );
}

function samplePanel(queue) {
  const marks = marksOf(queue);
  const rows = labelledRows(queue);
  const sample = rows.filter((row) => row.chosenBy === "random");
  const having = (label) => sample.filter((row) => row.label === label).length;
  const unsure = queue.items.filter((item) => marks[item.id]?.verdict === "unsure").length;
  const counts = [
    ["Random sample", `${having("pass")} pass, ${having("fail")} fail`],
    ["Picked, in no rate", rows.length - sample.length],
    ["Can't tell, left out", unsure],
  ];
  // `calibrate` needs both kinds. Marks that the browser does not keep can always be saved.
  const lacking = ["pass", "fail"].filter((label) => !having(label)).join(" and a ");
  const canSave = !lacking || (unsaved.has(queue.key) && rows.length > 0);
  const download = { onclick: () => downloadLabels(queue), disabled: canSave ? null : "" };
  const advice = queue.items.every((item) => marks[item.id]?.verdict)
    ? "Every grade is marked, so add cases that give such outputs."
    : "Go on labelling, in this order.";
  return el(
    "section.panel",
    el("h2", "Your labels"),
    pairs("dl.details", counts),
    el("small", "Aim for 50 of each kind in the random sample. ", HOW_CHOSEN),
    el("button", download, `Download ${plural(rows.length, "label")}`),
    lacking
      ? el("p.callout.warn", `To calibrate, the random sample still needs a ${lacking}. `, advice)
      : commandLine(queue.command),
  );
}

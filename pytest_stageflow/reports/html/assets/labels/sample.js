// The marks as the file that `stageflow-eval calibrate --labels` reads.

const LABEL_COLUMNS = [
  "id:json",
  "label",
  "output:json",
  "metadata.note:json",
  "metadata.judged",
  "metadata.judged_by:json",
  "metadata.chosen_by",
  "metadata.for_grader:json",
  "input:json",
  "expected:json",
  "metadata.whole_output:json",
];

// The start of the shuffled order, up to its first unmarked item. Past a hole, what is marked has
// been picked. Items that were put first are dropped from its end: only for that are they marked.
function randomSample(queue, marks) {
  const hole = queue.shuffled.findIndex((item) => !marks[item.id]?.verdict);
  if (hole < 0) return new Set(queue.shuffled);
  const start = queue.shuffled.slice(0, hole);
  return new Set(start.slice(0, start.findLastIndex((item) => !queue.first.has(item)) + 1));
}

function labelledRows(queue) {
  const marks = marksOf(queue);
  const sample = randomSample(queue, marks);
  function chosenBy(item) {
    if (sample.has(item)) return "random";
    return queue.first.has(item) ? "disagreement" : "hand";
  }
  return queue.items
    .filter((item) => ["right", "wrong"].includes(marks[item.id]?.verdict))
    .map((item) => {
      const { verdict, note } = marks[item.id];
      const { cell, judge } = item;
      const hasPassed = outcomeOf(cell, queue) === "passed";
      const label = hasPassed === (verdict === "right") ? "pass" : "fail";
      const judged = hasPassed ? "pass" : "fail";
      return { cell, note, label, judged, judge, chosenBy: chosenBy(item) };
    });
}

// Users' text is written as JSON, which starts with a quote, so a spreadsheet takes none of it for a
// formula, and calibrate still reads it back exactly. Where a spreadsheet splits at semicolons, a
// cell could start after one, so they are escaped as well.
function labelsFile(queue) {
  const quoted = (json) => `"${json.replaceAll(";", "\\u003b").replaceAll('"', '""')}"`;
  const text = (value) => quoted(JSON.stringify(value));
  const lines = labelledRows(queue).map(({ cell, note, label, judged, judge, chosenBy }) => [
    text(cell.row.id),
    label,
    text(answerOf(cell)),
    note ? text(note) : "",
    judged,
    text(judge),
    chosenBy,
    text(queue.grader),
    ...detailsOf(cell).labelCells.map(quoted),
  ]);
  // Excel reads a file as UTF-8 only if it starts with a byte order mark.
  return `\ufeff${[LABEL_COLUMNS, ...lines].map((line) => `${line.join(",")}\r\n`).join("")}`;
}

function downloadLabels(queue) {
  const href = URL.createObjectURL(new Blob([labelsFile(queue)], { type: "text/csv" }));
  el("a", { href, download: queue.file }).click();
}

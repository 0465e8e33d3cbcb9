// A person's marks on a judge's grades: where they are kept, and the controls that make them.

const VERDICTS = [
  { verdict: "right", title: "Right", key: "r" },
  { verdict: "wrong", title: "Wrong", key: "w" },
  { verdict: "unsure", title: "Can't tell", key: "s" },
];
const NOT_KEPT = "This browser keeps no marks. Download them before you leave the page.";

// An item is one output to label. Trials that gave the same output and got the same grade share it.
for (const queue of report.queues) {
  queue.key = JSON.stringify(["marks", queue.path, queue.grader]);
  queue.shuffled = queue.shuffled.map(([id, judge, numbers, doubt]) => ({
    id,
    judge,
    numbers,
    doubt,
    cell: cells[numbers[0]],
  }));
  queue.first = new Set(queue.first.map((place) => queue.shuffled[place]));
  queue.items = [...new Set([...queue.first, ...queue.shuffled])];
}

// Read anew each time, since another tab may have the same report open.
const marksOf = (queue) => recall(queue.key) ?? {};

function setMark(queue, item, change) {
  const marks = marksOf(queue);
  remember(queue.key, { ...marks, [item.id]: { ...marks[item.id], ...change } });
}

const labelLink = ({ path, grader }, place) => link("label", { path, grader, place });

// Giving the same verdict again takes it back, unless `onMarked` leads on to the next grade.
function markControls(queue, item, onMarked) {
  const own = () => marksOf(queue)[item.id] ?? {};
  const warning = el("p.callout.warn", { role: "alert" });
  function refresh() {
    const { verdict } = own();
    buttons.forEach((each, n) =>
      each.setAttribute("aria-pressed", VERDICTS[n].verdict === verdict),
    );
    fill(warning, unsaved.has(queue.key) && NOT_KEPT);
  }
  function mark(verdict, click) {
    // The second click of a double click would land on the next grade, or take the mark back.
    if (click.detail > 1) return;
    setMark(queue, item, { verdict: !onMarked && own().verdict === verdict ? null : verdict });
    refresh();
    onMarked?.();
  }
  const buttons = VERDICTS.map(({ verdict, title, key }) => {
    const onclick = (click) => mark(verdict, click);
    return el("button", { onclick, "aria-keyshortcuts": key }, title, keyHint(key));
  });
  const note = el("input", {
    "aria-label": "Note",
    "aria-keyshortcuts": "n",
    placeholder: "Note (N)",
    dir: "auto",
    value: own().note,
    oninput: () => setMark(queue, item, { note: note.value }),
    // Focus goes to the group, so that the next key marks this grade and no other.
    onkeydown: ({ key, isComposing }) =>
      ["Enter", "Escape"].includes(key) && !isComposing && group.focus(),
  });
  const named = { role: "group", "aria-label": "The judge is", tabindex: -1 };
  const group = el(
    "div.marks",
    named,
    el("small", "The judge is"),
    el("div.choices", buttons),
    note,
    warning,
  );
  refresh();
  return group;
}

const keyHint = (key) => el("kbd", { "aria-hidden": "true" }, key.toUpperCase());

// The controls under a grade on a trial's page, if a judge gave it.
function markInPlace(cell, grade) {
  const queue = report.queues.find((q) => q.path === cell.suite.path && q.grader === grade.id);
  const place = queue?.items.findIndex((item) => item.numbers.includes(cell.number)) ?? -1;
  if (place < 0) return null;
  const others = el("a", { href: labelLink(queue) }, "Label more, or download");
  return [markControls(queue, queue.items[place]), el("small", others)];
}

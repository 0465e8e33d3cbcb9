// A trial's messages, tool calls and grades, as the trial's page and a rule's page both show them.

const RESULT_SHOWN_OPEN = 600;

function conversation(steps) {
  if (!steps.length) return el("p.muted", "The target gave no output.");
  const given = steps.filter((step) => step.isGiven);
  const items = steps.filter((step) => !step.isGiven).map(stepItem);
  const title = `${plural(given.length, "message")} given as examples or history, not said in this trial`;
  return el(
    "div.conversation",
    given.length > 0 && folded(title, () => el("ol.steps.given", given.map(stepItem))),
    el("ol.steps", { "aria-live": "polite" }, items),
    items.length > 1 && replayButton(items),
  );
}

function stepItem(step) {
  if ("tool" in step)
    return el("li.call", el("div.speaker", `Tool ${step.number}`), toolCall(step));
  const kind = ["user", "input"].includes(step.role) ? "li.asked" : "li";
  return el(kind, el("div.speaker", step.role), el("div.bubble", prose(step.text)));
}

function toolCall({ tool, args, result, status }) {
  const shown = args.map(([name, value]) => [name, codeBlock(value)]);
  return el(
    "div.bubble",
    el("header", el("code.strong", tool), badge(status)),
    shown.length > 0 && pairs("dl.arguments", shown),
    result && folded("Result", () => codeBlock(result), result.length <= RESULT_SHOWN_OPEN),
  );
}

function replayButton(items) {
  let shown = items.length;
  function advance() {
    shown = (shown % items.length) + 1;
    items.forEach((item, n) => (item.hidden = n >= shown));
    const isWhole = shown === items.length;
    fill(button, isWhole ? "Replay step by step" : `Next step (${shown + 1} of ${items.length})`);
    button.scrollIntoView({ block: "nearest" });
  }
  const button = el("button.replay", { onclick: advance }, "Replay step by step");
  return button;
}

function criteriaFold(criteria) {
  const isOpen = criteria.length <= RESULT_SHOWN_OPEN;
  return folded("What the judge was asked", () => el("p.text.criteria", criteria), isOpen);
}

// `extra` gives what follows a grade, such as the buttons that label it.
function gradeList(grades, extra = () => null, outcomes = OUTCOMES) {
  const items = grades.map((grade) =>
    el(
      "li",
      el("header", el("strong", grade.id), badge(outcomes[grade.outcome])),
      facts(grade.about),
      grade.criteria && criteriaFold(grade.criteria),
      grade.reason && el("p.text", grade.reason),
      extra(grade),
    ),
  );
  return items.length ? el("ul.grades", items) : el("p.muted", "Nothing was graded.");
}

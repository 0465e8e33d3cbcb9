// A trial's messages, tool calls and grades, as the trial's page and a rule's page both show them.

const RESULT_SHOWN_OPEN = 600;

function conversation(steps) {
  if (!steps.length) return el("p.muted", "The target gave no output.");
  const earlier = steps.filter((step) => step.earlier);
  const items = steps.filter((step) => !step.earlier).map(stepItem);
  const history = () => el("ol.steps", earlier.map(stepItem));
  return el(
    "div.conversation",
    earlier.length > 0 &&
      folded(`${plural(earlier.length, "earlier message")}, from the case`, history),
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

function gradeList(grades) {
  const items = grades.map((grade) =>
    el(
      "li",
      el("header", el("strong", grade.id), badge(OUTCOMES[grade.outcome])),
      facts(grade.about),
      grade.reason && el("p.text", grade.reason),
    ),
  );
  return items.length ? el("ul.grades", items) : el("p.muted", "Nothing was graded.");
}

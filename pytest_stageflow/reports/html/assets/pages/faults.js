// What --eval-faults found: each broken run beside the clean one.

function faultsPanel(suite) {
  const head = el("header.panel-head", el("h2", "Broken calls"), facts([suite.name]));
  return el("section.panel.comparison", head, el("div.stack", suite.faults.map(faultFinding)));
}

function faultFinding({ title, isKnown, notes: asides, clean, broken, command }) {
  return el(
    "article.dropped",
    el("p.lead", el("strong", title), isKnown && chip("known")),
    notes(asides),
    el("div.sides", runSide("The clean run", clean), runSide("The broken run", broken)),
    commandLine(command),
  );
}

function runSide(title, { calls, broken_call: broken, answer }) {
  const lines = calls.map((call, place) => el("li", place === broken ? el("ins", call) : call));
  return el(
    "div.bubble",
    el("header", el("strong", title)),
    el("ol.steps-taken", lines),
    el("p.text", el("strong", "Answer: "), answer || "(empty)"),
  );
}

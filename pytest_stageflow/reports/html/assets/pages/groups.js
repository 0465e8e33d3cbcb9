// The groups of misses that share something.

function groupsPanel(suite) {
  const list = el("ul.remarks");
  const more = paged(list, suite.groups, 5, (group) => groupItem(suite, group));
  const head = el("header.panel-head", el("h2", "What the misses share"), facts([suite.name]));
  return el("section.panel.flush", head, list, more);
}

function groupItem(suite, group) {
  const href = link("trials", { suite: suite.name, group: group.title });
  return el(
    "li",
    el("div", el("a.chip", { href }, plural(group.trials.length, "trial"))),
    el(
      "div",
      el("p.lead", el("a.strong", { href, dir: "auto" }, group.title)),
      notes(group.notes),
      commandLine(group.command),
    ),
  );
}

const everyGroup = () => report.suites.flatMap((suite) => suite.groups);

// The numbers of the trials in the groups that have this title.
function trialsOfGroup(title) {
  const groups = everyGroup().filter((group) => group.title === title);
  return new Set(groups.flatMap((group) => group.trials));
}

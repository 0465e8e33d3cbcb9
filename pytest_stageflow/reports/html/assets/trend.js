// Each suite's pass rate over the kept runs.

function trendPage() {
  const suites = report.suites.filter((suite) => suite.trend.length > 1);
  const lead =
    "Pass rates and 95% intervals over the kept runs, the oldest first. " +
    "A hollow dot is a run that left out cases, had errors or stopped early.";
  const none = emptyState("No earlier run is kept", "A trend starts with a suite's second run.");
  return [pageHead("Trend", lead), suites.length ? el("div.halves", suites.map(trendPanel)) : none];
}

function trendPanel({ name, trend }) {
  const columns = ["Run", "Pass rate", "95% interval", "Passed", "Score", "Cases", "Errors"];
  const row = ({ when, rate, cells }) => tableRow(when, [rate.text, rate.span ?? "-", ...cells]);
  const figures = () => table(columns, el("tbody", trend.toReversed().map(row)));
  const [before, now] = trend.slice(-2).map((point) => point.rate.text);
  return el(
    "section.panel",
    el("header.panel-head", el("h2", name), facts([`${now} now`, `${before} the run before`])),
    trendPlot(trend),
    folded(`${plural(trend.length, "run")} in figures`, figures),
  );
}

// Quality against cost: a point for each variant, and the cheapest that would do.

const POINT_WIDTH = 18;

function choiceSection({ answer, notes: asides, points, costAxis, floor }) {
  const legend = points.map(({ name, tone, isCheapest, rate, cost }, n) =>
    el(
      "li",
      el(`span.sign.${tone}`, n + 1),
      el(
        "div",
        el("p.chips", el("bdi.strong", name), isCheapest && el("span.flag.good", "would do")),
        facts([rateLabel(rate), cost]),
      ),
    ),
  );
  return el(
    "section",
    el("h3", "Quality and cost"),
    el("p.strong", answer),
    el("div.halves", costAxis && costPlot(points, costAxis, floor), el("ol.candidates", legend)),
    notes(asides),
  );
}

function choicePanel({ name, path, choice }) {
  const answers = el("a", { href: variantsLink(path) }, "Answers side by side");
  const head = el("header.panel-head", el("h2", name), facts([answers]));
  return el("section.panel.comparison", head, choiceSection(choice));
}

// Points carry numbers and not names, which would cover each other.
function costPlot(points, costAxis, floor) {
  const x = (share) => percentage(0.04 + 0.92 * share);
  const isPlotted = (point) => point.costShare !== null && point.rate.interval;
  const areClose = (one, other) =>
    Math.abs(one.costShare - other.costShare) < 0.05 &&
    Math.abs(one.rate.value - other.rate.value) < 0.09;
  let hasShifted = false;
  const marks = points.map((point, n) => {
    if (!isPlotted(point)) return null;
    const { name, tone, rate, cost, costShare } = point;
    // A point that would cover earlier ones stands beside them, toward the middle.
    const covered = points.slice(0, n).filter((each) => isPlotted(each) && areClose(each, point));
    const shift = covered.length * (costShare > 0.5 ? -POINT_WIDTH : POINT_WIDTH);
    hasShifted ||= shift !== 0;
    const [at, y] = [x(costShare), heightOf(rate.value)];
    const [low, high] = rate.interval.map(heightOf);
    return svg(
      `g.${tone}`,
      { transform: `translate(${shift} 0)` },
      svg("title", `${name}: ${rateLabel(rate)}, ${cost}`),
      svg("line.spread", { x1: at, x2: at, y1: low, y2: high }),
      svg("circle", { cx: at, cy: y, r: 8 }),
      svg("text.number", { x: at, y, dy: 4 }, n + 1),
    );
  });
  const limit =
    floor && svg("line.floor", { x1: 0, x2: "100%", y1: heightOf(floor), y2: heightOf(floor) });
  const caption = "Pass rate against the cost of a trial.";
  return el(
    "figure.chart",
    svg("svg", { role: "img", "aria-label": caption }, rateRules(), limit, marks),
    axis(costAxis),
    el(
      "figcaption",
      caption,
      floor && " The dashed line is the first's rate less the margin.",
      hasShifted && " Points that would cover each other stand side by side.",
    ),
  );
}

// An app's calls to models and to the outside in one trial, each as a bar in time.

const CALLS_AT_ONCE = 50;

function timeline({ calls, length }) {
  const list = el("ol.timeline");
  const more = paged(list, calls, CALLS_AT_ONCE, timelineRow);
  return [list, el("div.timeline-axis", axis(["0", length])), more];
}

function timelineRow(call, number) {
  const { name, effect, time, span, facts: about, error, hasFailed, repeated, steps } = call;
  const track = hasFailed ? "span.track.warn" : effect ? "span.track.effect" : "span.track";
  const marks = [effect && chip(effect), hasFailed && badge(OUTCOMES.error)];
  const place = { "--from": percentage(span[0]), "--to": percentage(span[1]) };
  const head = [
    el("span.model", `${number + 1}. `, el("bdi", name), marks),
    el(track, el("span", place)),
    el("span.value", time),
  ];
  const body = () =>
    el(
      "div.conversation",
      facts(about),
      error && el("p.callout.text.warn", error),
      repeated && el("p.muted", repeated),
      el("ol.steps", steps.map(stepItem)),
    );
  return el("li", folded(head, body));
}

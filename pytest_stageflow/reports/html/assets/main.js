// The frame around every page, and the choice of page from the address. This file comes last.

const PAGES = new Map([
  ["overview", { tab: "Overview", render: overviewPage }],
  ["trials", { tab: "Trials", render: gridPage }],
  ["compare", { tab: "Compare", render: comparePage }],
  ["trend", { tab: "Trend", render: trendPage }],
  ["rules", { tab: "Rules", render: rulesPage }],
  ["trial", { under: "trials", render: trialPage }],
  ["rule", { under: "rules", render: rulePage }],
]);

const main = document.querySelector("main");
const tabs = [...PAGES]
  .filter(([, page]) => page.tab)
  .map(([name, page]) => el("a", { href: link(name) }, page.tab));

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function topBar() {
  const label = "Switch between light and dark";
  return el(
    "header.top",
    el(
      "div",
      el("button.skip", { onclick: () => main.focus() }, "Skip to the content"),
      el("span.brand", el("span.logo"), "Eval report"),
      el("nav", { "aria-label": "Pages" }, tabs),
      badge(report.status),
      el("button.theme", { onclick: switchTheme, "aria-label": label, title: label }),
    ),
  );
}

function showPage() {
  const [, name, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  const page = PAGES.get(name || "overview");
  const given = new URLSearchParams(query);
  const mustWait = isLoading() && (page?.under || given.has("search"));
  if (mustWait) whenLoaded(showPage);
  const content = mustWait ? pageHead("Loading…") : page?.render(given);
  fill(main, content ?? pageHead("Not in this report", "The link may be from another run."));
  const current = link(page?.under ?? (name || "overview"));
  for (const tab of tabs) tab.ariaCurrent = tab.hash === current ? "page" : null;
  document.title = `${main.querySelector("h1").textContent} · Eval report`;
}

// Going back to the grid returns to the square that was opened.
function navigate({ oldURL }) {
  showPage();
  const isOrigin = (square) => square.href === oldURL;
  const origin = [...main.querySelectorAll(".grid .cell")].find(isOrigin);
  (origin ?? main).focus({ preventScroll: true });
  if (origin) origin.scrollIntoView({ block: "center" });
  else scrollTo(0, 0);
}

function focusSearch(event) {
  const search = document.getElementById("filter-search");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
}

main.tabIndex = -1;
main.before(topBar());
addEventListener("hashchange", navigate);
addEventListener("keydown", focusSearch);
showPage();

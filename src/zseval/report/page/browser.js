"use strict";
const { strings, sets, changes } = JSON.parse(document.getElementById("data").textContent);
const PAGE = 5;
const byId = (id) => document.getElementById(id);

// Strings become text nodes, so a question can never become markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const changed = ({ cause, before, after }, fixed) => [
  `${cause} ${fixed ? "fixed" : "broke"} it`,
  { needs: [before, after], test: (right) => right.get(before) !== fixed && right.get(after) === fixed },
];
const FILTERS = new Map([
  ["all items", { needs: [], test: () => true }],
  ...changes.flatMap((change) => [changed(change, true), changed(change, false)]),
  ["some right, some wrong", { needs: [], test: (right) => new Set(right.values()).size > 1 }],
  ["always wrong", { needs: [], test: (right) => ![...right.values()].includes(true) }],
]);

const letter = (option) => String.fromCharCode(65 + option);
const quoted = (place) => element("code", "", JSON.stringify(strings[place]));

function table(header, rows) {
  const head = header.map((name, at) => element("th", at ? "figure" : "", name));
  const body = rows.map((cells) => element("tr", "", ...cells));
  return element("div", "scroll", element("table", "", element("tr", "", ...head), ...body));
}

function exactStrings(item) {
  return item.prompts.flatMap(([view, lead, context, options]) => [
    element("small", "", `${strings[view]} view`),
    element("p", "", element("code", "", JSON.stringify(strings[lead] + strings[context]))),
    table(
      ["continuation", "log-probability"],
      options.map(([text, score]) => [element("td", "", quoted(text)), element("td", "figure", score.toFixed(3))]),
    ),
  ]);
}

function card({ set, item, row }) {
  const rows = item.options.map((text, option) => {
    const isGold = option === item.gold;
    const scores = set.cells.map((cell) => {
      const score = cell.results[row][option].toFixed(2);
      if (cell.predictions[row] !== option) return element("td", "figure", score);
      return element("td", `figure ${isGold ? "right" : "wrong"}`, `${isGold ? "✓" : "✗"} ${score}`);
    });
    return [element("td", isGold ? "gold" : "", `${letter(option)}. ${text}${isGold ? " (gold)" : ""}`), ...scores];
  });
  const details = element("details", "", element("summary", "", "Exact strings"));
  details.addEventListener("toggle", () => details.append(...exactStrings(item)), { once: true });
  return element(
    "article",
    "item",
    element("small", "", `${set.benchmark}, item ${item.item}`),
    element("p", "", `${item.context} ${item.question}`.trim()),
    table(["option", ...set.cells.map((cell) => cell.name)], rows),
    details,
  );
}

let matches = [];

function showMore() {
  const shown = byId("list").children.length;
  byId("list").append(...matches.slice(shown, shown + PAGE).map(card));
  byId("more").hidden = shown + PAGE >= matches.length;
}

function refresh() {
  const { test } = FILTERS.get(byId("filter").value);
  const words = byId("search").value.toLowerCase();
  const anyBenchmark = byId("benchmark").selectedIndex === 0;
  const entries = sets
    .filter((set) => set.model === byId("model").value && (anyBenchmark || set.benchmark === byId("benchmark").value))
    .flatMap((set) => set.items.map((item, row) => ({ set, item, row })));
  matches = entries.filter(
    ({ set, item, row }) =>
      test(new Map(set.cells.map((cell) => [cell.name, cell.predictions[row] === item.gold]))) &&
      [item.context, item.question, ...item.options].join(" ").toLowerCase().includes(words),
  );
  const [found, all] = [matches, entries].map((list) => list.length.toLocaleString("en"));
  byId("count").textContent = `${found} of ${all} items. ✓ and ✗ mark each prediction.`;
  byId("list").replaceChildren();
  showMore();
}

function offer(id, names) {
  byId(id).append(...[...new Set(names)].map((name) => new Option(name, name)));
}

const cellNames = new Set(sets.flatMap((set) => set.cells.map((cell) => cell.name)));
offer("model", sets.map((set) => set.model));
offer("benchmark", ["all benchmarks", ...sets.map((set) => set.benchmark)]);
offer("filter", [...FILTERS].filter(([, { needs }]) => needs.every((name) => cellNames.has(name))).map(([name]) => name));
byId("model").parentNode.hidden = byId("model").length === 1;
for (const id of ["model", "benchmark", "filter", "search"]) byId(id).addEventListener("input", refresh);
byId("more").addEventListener("click", showMore);
refresh();

"use strict";
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const controls = byId("controls").elements;

// Strings become text nodes, so a question can never become markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

async function unpack() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Case, accents and the shape of quotes do not count in a search.
const folded = (text) =>
  text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[‘’]/g, "'").replace(/[“”]/g, '"').toLowerCase();

function marked(text, words) {
  const characters = [...text];
  const owners = characters.flatMap((character, at) => Array(folded(character).length).fill(at));
  const plain = characters.map(folded).join("");
  const hits = new Set();
  for (const word of words) {
    for (let at = plain.indexOf(word); at >= 0; at = plain.indexOf(word, at + 1)) {
      owners.slice(at, at + word.length).forEach((owner) => hits.add(owner));
    }
  }
  const runs = [];
  characters.forEach((character, at) => {
    if (at && hits.has(at) === hits.has(at - 1)) runs.at(-1).text += character;
    else runs.push({ text: character, isHit: hits.has(at) });
  });
  return runs.map((run) => (run.isHit ? element("mark", "", run.text) : run.text));
}

const FILTERS = new Map([
  ["all", { label: "all items", test: () => true }],
  ["differ", { label: "where the two differ", test: (a, b) => b && a.prediction !== b.prediction }],
  ["fixed", { label: "only the second is right", test: (a, b) => b && b.isRight && !a.isRight }],
  ["broken", { label: "only the first is right", test: (a, b) => b && a.isRight && !b.isRight }],
  ["wrong", { label: "neither is right", test: (a, b) => !a.isRight && !b?.isRight }],
  ["ties", { label: "ties", test: (a, b) => a.tied || b?.tied }],
]);

function start({ strings, sets, best }) {
  const models = [...new Set(sets.map((set) => set.model))];
  const nameOf = (set, cell) => (models.length > 1 ? `${set.model}, ${cell}` : cell);
  // A column is one model's cell on every benchmark that has it. A set's first cell is its headline.
  const columns = new Map();
  for (const set of sets) {
    const seen = new Map();
    set.keys = set.items.map((item) => {
      const content = JSON.stringify(item.slice(2, 6));
      seen.set(content, (seen.get(content) ?? 0) + 1);
      return `${content}${seen.get(content)}`;
    });
    set.rows = new Map(set.keys.map((key, row) => [key, row]));
    const isMixed = sets.some((other) => other.model === set.model && other.cells[0].name !== set.cells[0].name);
    const named = set.cells.map((cell) => [cell.name, cell]);
    for (const [name, cell] of isMixed ? [["headline", set.cells[0]], ...named] : named) {
      if (!columns.has(nameOf(set, name))) columns.set(nameOf(set, name), new Map());
      columns.get(nameOf(set, name)).set(set.benchmark, { set, cell });
    }
  }
  const names = [...columns.keys()];
  const second = names.find((name) => [...columns.get(name).values()][0].set.model === models[1]);
  const usual = { a: names[0], b: second ?? best ?? names[1] ?? "", benchmark: "", show: "all", q: "", item: "", page: "1" };
  const offer = (name, pairs) => controls[name].append(...pairs.map(([value, label]) => new Option(label ?? value, value)));
  offer("a", names.map((name) => [name]));
  offer("b", [["", "none"], ...names.map((name) => [name])]);
  offer("benchmark", [["", "all"], ...[...new Set(sets.map((set) => set.benchmark))].map((name) => [name])]);
  offer("show", [...FILTERS].map(([name, { label }]) => [name, label]));

  function outcome({ set, cell }, row) {
    if (row === undefined) return undefined;
    const prediction = cell.predictions[row];
    return { set, cell, row, prediction, isRight: prediction === set.items[row][5], tied: cell.ties[row] };
  }

  function matching(state, words) {
    const entries = [];
    for (const [benchmark, first] of columns.get(state.a)) {
      if (state.benchmark && benchmark !== state.benchmark) continue;
      const { set } = first;
      const other = columns.get(state.b)?.get(benchmark);
      if (words.length) {
        set.texts ??= set.items.map(([, id, context, question, options]) =>
          folded([id, ...[context, question, ...options].map((place) => strings[place])].join(" ")));
      }
      set.items.forEach(([number], row) => {
        const pair = [outcome(first, row), other && outcome(other, other.set.rows.get(set.keys[row]))];
        const isFound = words.every((word) => set.texts[row].includes(word) || word === String(number));
        const isAsked = !state.item || state.item === String(number);
        if (isFound && isAsked && FILTERS.get(state.show).test(...pair)) entries.push(pair.filter(Boolean));
      });
    }
    return entries;
  }

  function scoreCell({ cell, row, prediction, isRight, tied }, option, count) {
    const results = cell.results[row].slice(0, count);
    const [top, next] = [...results].sort((x, y) => y - x);
    const digits = tied ? 2 : ([2, 3].find((own) => top.toFixed(own) !== next.toFixed(own)) ?? 4);
    const text = `${results[option].toFixed(digits)}${tied?.includes(option) ? " tie" : ""}`;
    if (option !== prediction) return element("td", "figure", text);
    return element("td", `figure ${isRight ? "right" : "wrong"}`, `${isRight ? "✓" : "✗"} ${text}`);
  }

  function table(header, rows) {
    const head = header.map((name, at) => element("th", at ? "figure" : "", name));
    return element("table", "", element("tr", "", ...head), ...rows.map((cells) => element("tr", "", ...cells)));
  }

  function exactStrings({ set, row }) {
    const quoted = (text) => element("code", "", JSON.stringify(text));
    return set.items[row][6].flatMap(([view, lead, context, options]) => [
      element("small", "", `${set.model}: ${strings[view]} view`),
      element("p", "", quoted(strings[lead] + strings[context])),
      table(
        ["continuation", "log-probability"],
        options.map(([text, score]) => [element("td", "", quoted(strings[text])), element("td", "figure", score.toFixed(3))]),
      ),
    ]);
  }

  function card(outcomes, state, words) {
    const { set, row } = outcomes[0];
    const [number, id, context, question, options, gold] = set.items[row];
    const rows = options.map((place, at) => [
      element("td", at === gold ? "gold" : "", `${String.fromCharCode(65 + at)}. `, ...marked(strings[place], words), at === gold ? " (gold)" : ""),
      ...outcomes.map((own) => scoreCell(own, at, options.length)),
    ]);
    const link = element("a", "", `${set.benchmark}, item ${number}`);
    link.href = address({ ...usual, a: state.a, b: state.b, benchmark: set.benchmark, item: String(number) });
    const details = element("details", "", element("summary", "", "Exact strings"));
    const perModel = outcomes.filter((own, at) => !at || own.set !== set);
    details.addEventListener("toggle", () => details.append(...perModel.flatMap(exactStrings)), { once: true });
    return element(
      "article",
      "item",
      element("small", "", link, ...(id ? [", id ", ...marked(id, words)] : [])),
      element("p", "", ...marked(`${strings[context]} ${strings[question]}`.trim(), words)),
      table(["option", ...outcomes.map((own) => nameOf(own.set, own.cell.name))], rows),
      details,
    );
  }

  // The address holds the whole state, so the controls and the cards cannot disagree.
  function address(state) {
    const query = new URLSearchParams(Object.entries(state).filter(([key, value]) => value !== usual[key]));
    return `#items${query.size ? `?${query}` : ""}`;
  }

  function stateInAddress() {
    const state = { ...usual };
    for (const [key, value] of new URLSearchParams(location.hash.match(/^#items\?(.*)/)?.[1])) {
      const offered = controls.namedItem(key)?.options;
      if (key in usual && (!offered || [...offered].some((option) => option.value === value))) state[key] = value;
    }
    return state;
  }

  let state;
  let pages = 1;

  function show(next) {
    const words = folded(next.q).split(/\s+/).filter(Boolean);
    const entries = matching(next, words);
    pages = Math.max(1, Math.ceil(entries.length / PAGE));
    const page = Math.min(pages, Math.max(1, parseInt(next.page, 10) || 1));
    state = { ...next, page: String(page) };
    for (const control of controls) if (control.value !== state[control.name]) control.value = state[control.name];
    const all = [...columns.get(state.a).values()].reduce((sum, { set }) => sum + set.items.length, 0);
    byId("count").textContent = `${entries.length.toLocaleString("en")} of ${all.toLocaleString("en")} items. ✓ and ✗ mark each prediction.`;
    byId("page").value = page;
    byId("pages").textContent = `of ${pages.toLocaleString("en")}`;
    // Not `disabled`, which would drop the keyboard's focus.
    byId("previous").setAttribute("aria-disabled", page === 1);
    byId("next").setAttribute("aria-disabled", page === pages);
    byId("list").replaceChildren(...entries.slice((page - 1) * PAGE, page * PAGE).map((own) => card(own, state, words)));
  }

  function go(changes) {
    show({ ...state, ...changes });
    history.replaceState(null, "", address(state));
  }

  function turnTo(page) {
    go({ page: String(page) });
    if (byId("items").getBoundingClientRect().top < 0) byId("items").scrollIntoView();
  }

  function follow() {
    if (!state || location.hash.startsWith("#items")) show(stateInAddress());
    const target = byId(location.hash.slice(1).split("?")[0]);
    if (target?.tagName === "DETAILS") target.open = true;
    target?.scrollIntoView();
  }

  byId("controls").addEventListener("input", ({ target }) => go({ [target.name]: target.value, item: "", page: "1" }));
  byId("controls").addEventListener("submit", (event) => event.preventDefault());
  byId("previous").addEventListener("click", () => turnTo(Number(state.page) - 1));
  byId("next").addEventListener("click", () => turnTo(Number(state.page) + 1));
  byId("page").addEventListener("change", ({ target }) => turnTo(target.value));
  for (const details of document.querySelectorAll("details[id]")) {
    details.addEventListener("toggle", () => details.open && history.replaceState(null, "", `#${details.id}`));
  }
  addEventListener("hashchange", follow);
  follow();
}

unpack().then(start);

// The item browser: its filters, its controls and the page's address. browser.py makes its data.
// A side is one run under one method on each benchmark. The reader chooses a base and another side.

const ITEMS_PER_PAGE = 20;
const NO_FILTER = { benchmark: "", show: "all", q: "", item: "", page: "1" };
// A label gets the other side's name, and a test gets both outcomes. There may be no other side.
const FILTERS = {
  all: { label: () => "all items", test: () => true },
  differ: {
    needsOther: true,
    label: () => "answered differently",
    test: (base, other) => base.prediction !== other.prediction,
  },
  fixed: {
    needsOther: true,
    label: (name) => `fixed by ${name}`,
    test: (base, other) => other.isRight && !base.isRight,
  },
  broken: {
    needsOther: true,
    label: (name) => `broken by ${name}`,
    test: (base, other) => base.isRight && !other.isRight,
  },
  wrong: {
    label: (name) => (name ? "both get wrong" : "wrong answers"),
    test: (base, other) => !base.isRight && !other?.isRight,
  },
  ties: { label: () => "tied scores", test: (base, other) => base.tiedOptions || other?.tiedOptions },
};

const byId = (id) => document.getElementById(id);
const withCommas = (number) => number.toLocaleString("en");
const controls = byId("controls").elements;
let data;
let usualState;
let state;
let addressOfState;

async function unpackData() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const unpacked = await new Response(unzipped).json();
  for (const side of unpacked.sides) side.methods = new Map(side.methods);
  unpacked.hasSeveralModels = unpacked.sides.some((side) => side.model !== unpacked.sides[0].model);
  return unpacked;
}

function sideWithId(id) {
  return data.sides.find((side) => side.id === id);
}

function sideName(side) {
  if (!data.hasSeveralModels) return side.title;
  const isMainSide = side.id === side.model;
  return isMainSide ? side.model : `${side.model}, ${side.title}`;
}

// Gives the benchmarks whose items all of these sides answered.
function sharedBenchmarks(sides) {
  return data.benchmarks.filter((benchmark) => sides.every((side) => side.methods.has(benchmark.key)));
}

function outcomeOf(side, benchmark, row) {
  const run = benchmark.runs.find((candidate) => candidate.model === side.model);
  const method = run.methods[side.methods.get(benchmark.key)];
  const item = benchmark.items[row];
  const prediction = method.predictions[row];
  const scores = method.scores[row].slice(0, item.options.length);
  const tiedOptions = method.tiedOptions[row];
  const [written, taken] = method.replies[row]?.map((index) => data.texts[index]) ?? [];
  return { side, run, method, row, prediction, scores, tiedOptions, written, taken, isRight: prediction === item.answer };
}

function hasWords(benchmark, item, words) {
  if (words.length === 0) return true;
  if (!item.searchedText) {
    const texts = [item.passage, item.question, ...item.options].map((index) => data.texts[index]);
    item.searchedText = folded([benchmark.key, itemHeading(benchmark, item), ...texts].join(" "));
  }
  return words.every((word) => item.searchedText.includes(word));
}

function findItems(sides, words) {
  const found = [];
  for (const benchmark of sharedBenchmarks(sides)) {
    if (state.benchmark && state.benchmark !== benchmark.key) continue;
    benchmark.items.forEach((item, row) => {
      if (state.item && state.item !== String(item.number)) return;
      if (!hasWords(benchmark, item, words)) return;
      const outcomes = sides.map((side) => outcomeOf(side, benchmark, row));
      if (FILTERS[state.show].test(...outcomes)) found.push({ benchmark, item, outcomes });
    });
  }
  return found;
}

// Offers a control's choices, and takes the first if the state asks for one that is not there.
function offer(name, options) {
  if (!options.some((option) => option.value === state[name])) state[name] = options[0].value;
  controls[name].replaceChildren(...options);
  controls[name].value = state[name];
}

// Each control offers only what makes sense after those before it. Gives the chosen sides.
function updateControls() {
  const sideOption = (side) => new Option(sideName(side), side.id);
  offer("base", data.sides.map(sideOption));
  const base = sideWithId(state.base);

  const comparable = data.sides.filter((side) => side !== base && sharedBenchmarks([base, side]).length > 0);
  offer("other", [new Option("nothing", ""), ...comparable.map(sideOption)]);
  const other = sideWithId(state.other);
  const sides = other ? [base, other] : [base];

  const benchmarks = sharedBenchmarks(sides).map((benchmark) => new Option(benchmark.title, benchmark.key));
  offer("benchmark", [new Option("all", ""), ...benchmarks]);

  const filters = Object.entries(FILTERS).filter(([, filter]) => other || !filter.needsOther);
  const otherName = other ? sideName(other) : "";
  offer("show", filters.map(([name, filter]) => new Option(filter.label(otherName), name)));

  if (controls.q.value !== state.q) controls.q.value = state.q; // setting it would move the cursor
  return sides;
}

function countSentence(foundCount, sides) {
  const total = sharedBenchmarks(sides).reduce((sum, benchmark) => sum + benchmark.items.length, 0);
  const count = `${withCommas(foundCount)} of ${withCommas(total)} ${total === 1 ? "item" : "items"}`;
  return state.show === "all" ? `${count}.` : `${count}: ${controls.show.selectedOptions[0].text}.`;
}

function updatePager(pageCount) {
  const page = Math.min(pageCount, Math.max(1, parseInt(state.page, 10) || 1));
  state.page = String(page);
  byId("page").value = page;
  byId("pages").textContent = `of ${withCommas(pageCount)}`;
  // `disabled` would drop the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", page === 1);
  byId("next").setAttribute("aria-disabled", page === pageCount);
  return page;
}

// An address is the section in view, the browser's state and the open panels, as in "#items?show=broken&open=tests".
function addressOf(section, changes = {}) {
  const unusual = Object.entries({ ...state, ...changes }).filter(([key, value]) => value !== usualState[key]);
  return unusual.length > 0 ? `#${section}?${new URLSearchParams(unusual)}` : `#${section}`;
}

function updateLinks() {
  byId("show-all").href = addressOf("items", NO_FILTER);
  for (const link of document.querySelectorAll("a[data-section]")) link.href = addressOf(link.dataset.section);
}

function render() {
  const sides = updateControls();
  const words = searchWords(state.q);
  const found = findItems(sides, words);
  const page = updatePager(Math.max(1, Math.ceil(found.length / ITEMS_PER_PAGE)));

  byId("count").textContent = countSentence(found.length, sides);
  byId("show-all").hidden = !(state.benchmark || state.q || state.item || state.show !== "all");
  updateLinks();

  const cards = found.slice((page - 1) * ITEMS_PER_PAGE, page * ITEMS_PER_PAGE).map((match) => {
    const onlyThisItem = { ...NO_FILTER, benchmark: match.benchmark.key, item: String(match.item.number) };
    return card(data, match, words, addressOf("items", onlyThisItem));
  });
  byId("list").replaceChildren(...cards);
}

function change(changes, isNewView = false) {
  Object.assign(state, changes);
  render();
  const address = addressOf("items");
  if (isNewView && address !== location.hash) history.pushState(null, "", address);
  else history.replaceState(null, "", address);
  addressOfState = location.hash;
}

function onControl({ target }) {
  const changes = { [target.name]: target.value, page: "1" };
  const changesSides = target.name === "base" || target.name === "other";
  if (!changesSides) changes.item = "";
  if (target.name === "base" && target.value === state.other) changes.other = state.base;
  change(changes);
}

// Gives the last section that starts in the upper half of the window, or the page's top.
function sectionInView() {
  const sections = [...document.querySelectorAll("main > section[id]:not([hidden]), details[id][open]")];
  const started = sections.filter((section) => section.getBoundingClientRect().top < innerHeight / 2);
  return scrollY > 0 ? (started.at(-1)?.id ?? "") : "";
}

function noteTheView() {
  if (location.hash !== addressOfState) return; // a link was followed, and its hashchange is still to come
  state.open = [...document.querySelectorAll("details[id][open]")].map((details) => details.id).join(" ");
  updateLinks();
  history.replaceState(null, "", addressOf(sectionInView()));
  addressOfState = location.hash;
}

function turnTo(page) {
  change({ page: String(page) }, true);
  if (byId("items").getBoundingClientRect().top < 0) byId("items").scrollIntoView();
}

function followAddress() {
  addressOfState = location.hash;
  const [section, query] = location.hash.slice(1).split("?");
  const asked = new URLSearchParams(query);
  state = {};
  for (const [key, usualValue] of Object.entries(usualState)) state[key] = asked.get(key) ?? usualValue;
  render();
  const target = byId(section);
  for (const panel of [target, ...state.open.split(" ").map(byId)]) {
    if (panel?.tagName === "DETAILS") panel.open = true;
  }
  target?.scrollIntoView();
}

async function start() {
  data = await unpackData();
  usualState = { ...data.usualSides, ...NO_FILTER, open: "" };
  byId("controls").addEventListener("input", onControl);
  byId("controls").addEventListener("submit", (event) => event.preventDefault());
  byId("previous").addEventListener("click", () => turnTo(Number(state.page) - 1));
  byId("next").addEventListener("click", () => turnTo(Number(state.page) + 1));
  byId("page").addEventListener("change", ({ target }) => turnTo(target.value));
  for (const details of document.querySelectorAll("details[id]")) details.addEventListener("toggle", noteTheView);
  addEventListener("scrollend", noteTheView);
  addEventListener("hashchange", followAddress);
  // A link to the address that the page already has raises no hashchange, but should still scroll.
  addEventListener("click", ({ target }) => {
    if (target.closest("a")?.href === location.href) followAddress();
  });
  followAddress();
}

start();

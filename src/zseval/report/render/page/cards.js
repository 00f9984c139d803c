// Draws one item as a card. An outcome is what one side answered to it; see `outcomeOf`.

const LONGEST_ANSWER = 40; // characters in a table; the whole reply stands below it

// Strings become text nodes, so a question can never become markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function highlighted(text, words) {
  return splitAtMatches(text, words).map((piece) => (piece.isFound ? element("mark", "", piece.text) : piece.text));
}

function tableOf(firstHeading, figureHeadings, rows) {
  const headings = figureHeadings.map((heading) => element("th", "figure", heading));
  const header = element("tr", "", element("th", "", firstHeading), ...headings);
  return element("table", "", header, ...rows.map((cells) => element("tr", "", ...cells)));
}

function itemHeading(benchmark, item) {
  const parts = [benchmark.title, item.place];
  if (item.id) parts.push(`id ${item.id}`);
  if (item.group) parts.push(`${benchmark.grouping}: ${item.group}`);
  return parts.join(", ");
}

// Gives enough decimals to show why the highest score won.
function decimalsFor(outcome) {
  const scores = outcome.scores.filter((score) => score !== null);
  if (outcome.tiedOptions || scores.length < 2) return 2;
  const [highest, next] = scores.sort((left, right) => right - left);
  return [2, 3].find((decimals) => highest.toFixed(decimals) !== next.toFixed(decimals)) ?? 4;
}

function scoreCell(outcome, option) {
  let text = outcome.taken?.slice(0, LONGEST_ANSWER) ?? outcome.scores[option]?.toFixed(decimalsFor(outcome)) ?? "no score";
  if (outcome.tiedOptions?.includes(option)) text += " tie";
  const isTarget = outcome.scores.length === 1; // its one continuation is marked either way
  if (option !== outcome.prediction && !isTarget) return element("td", "figure", text);
  return outcome.isRight ? element("td", "figure good", `✓ ${text}`) : element("td", "figure bad", `✗ ${text}`);
}

function outcomeHeading(data, { side, method }) {
  const title = side.isBest ? `${method.title} (best)` : method.title;
  if (!data.hasSeveralModels) return title;
  const name = side.model.replaceAll("/", "/\u200b"); // lets a long name break after its owner
  return element("span", "", name, element("small", "", title));
}

// Shows the prompts that these outcomes' scores come from, each once.
function promptBlocks(data, outcomes) {
  const quoted = (text) => element("code", "", JSON.stringify(text));
  const shownPrompts = new Set();
  const blocks = [];
  for (const { run, method, row } of outcomes) {
    for (const prompt of run.prompts[row]) {
      const isUsed = prompt.format === method.format && method.views.includes(prompt.view);
      if (!isUsed || shownPrompts.has(prompt)) continue;
      shownPrompts.add(prompt);
      const name = data.hasSeveralModels ? `${run.model}, ${method.title}` : method.title;
      const rows = prompt.continuations.map((continuation, index) => [
        element("td", "", quoted(data.texts[continuation])),
        element("td", "figure", prompt.logprobs[index]?.toFixed(3) ?? "not finite"),
      ]);
      const heading = element("small", "", `${name}: ${data.viewTitles[prompt.view] ?? prompt.view}`);
      const text = element("p", "", quoted(data.texts[prompt.lead] + data.texts[prompt.context]));
      const scores = rows.length > 0 ? tableOf("Text that is scored", ["Log-probability"], rows) : "";
      blocks.push(element("div", "prompt", heading, text, scores));
    }
  }
  return blocks;
}

// Shows what each run wrote, where the models answered in writing.
function replyBlocks(outcomes) {
  const writtenByRun = new Map(outcomes.map(({ run, written }) => [run.model, written]));
  const replies = [...writtenByRun].filter(([, written]) => written !== undefined);
  return replies.map(([model, written]) =>
    element("div", "prompt", element("small", "", `${model} wrote`), element("p", "", written || "(nothing)")),
  );
}

function card(data, { benchmark, item, outcomes }, words, address) {
  const link = element("a", "", ...highlighted(itemHeading(benchmark, item), words));
  link.href = address;
  const question = `${data.texts[item.passage]} ${data.texts[item.question]}`.trim();
  const rows = item.options.map((textIndex, option) => {
    const letter = String.fromCharCode("A".charCodeAt(0) + option);
    const optionCell = element("td", "", `${letter}. `, ...highlighted(data.texts[textIndex], words));
    if (option === item.answer) {
      optionCell.className = "right-answer";
      optionCell.append(" ", element("small", "", "the right answer"));
    }
    return [optionCell, ...outcomes.map((outcome) => scoreCell(outcome, option))];
  });
  const headings = outcomes.map((outcome) => outcomeHeading(data, outcome));
  const prompts = element("details", "", element("summary", "", "The exact prompts"));
  prompts.addEventListener("toggle", () => prompts.append(...promptBlocks(data, outcomes)), { once: true });
  return element(
    "article",
    "item",
    element("small", "", link),
    element("p", "", ...highlighted(question, words)),
    tableOf("Option", headings, rows),
    ...replyBlocks(outcomes),
    prompts,
  );
}

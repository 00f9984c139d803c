"use strict";
// Fits the report's tables to the screen, and shows the columns that a reader asks for.

// From the plainest to the tallest. report.css says what each one looks like.
const LAYOUTS = ["plain", "tight", "two-lines", "stacked"];
// A wider window takes only the first two, and scrolls a table that still does not fit.
const WIDEST_PHONE = 700;
const PAPER_WIDTH = 640; // in pixels, inside the margins of A4 or Letter

function fit(scroller) {
  const table = scroller.querySelector("table");
  const headings = [...table.querySelectorAll("th.figure")];
  const shownHeadings = headings.filter((heading) => getComputedStyle(heading).display !== "none");
  table.style.setProperty("--figures", Math.max(1, shownHeadings.length));
  for (const layout of innerWidth > WIDEST_PHONE ? LAYOUTS.slice(0, 2) : LAYOUTS) {
    table.dataset.layout = layout;
    if (scroller.scrollWidth <= scroller.clientWidth) return;
  }
}

// Paper cannot scroll, so a table that is too wide for it is made smaller.
function fitToPaper(scroller) {
  const table = scroller.querySelector("table");
  table.style.width = "min-content";
  for (const layout of LAYOUTS.slice(0, 2)) {
    table.dataset.layout = layout;
    if (table.offsetWidth <= PAPER_WIDTH) break;
  }
  table.style.setProperty("--print-zoom", Math.min(1, PAPER_WIDTH / table.offsetWidth));
  table.style.width = "";
}

// A stacked table has no header, so each figure carries its heading. A name may break after a "/".
function copyHeadingsToCells(table) {
  const headings = [...table.querySelectorAll("th")].map((heading) =>
    [...heading.children].map((part) => part.textContent).join(", ").replaceAll("/", "/\u200b"),
  );
  for (const cell of table.querySelectorAll("td.figure")) cell.dataset.heading = headings[cell.cellIndex];
}

for (const scroller of document.querySelectorAll(".scroll")) {
  copyHeadingsToCells(scroller.querySelector("table"));
  fit(scroller);
  addEventListener("resize", () => fit(scroller));
  addEventListener("beforeprint", () => fitToPaper(scroller));
  addEventListener("afterprint", () => fit(scroller));
  scroller.closest("details")?.addEventListener("toggle", () => fit(scroller));
}

for (const select of document.querySelectorAll(".more-columns select")) {
  const scroller = select.closest("figure").querySelector(".scroll");
  const cellsOnRequest = scroller.querySelectorAll("[hidden]");
  select.addEventListener("input", () => {
    for (const cell of cellsOnRequest) {
      cell.hidden = select.value !== "all" && select.value !== String(cell.cellIndex);
    }
    fit(scroller);
  });
}

"use strict";
// Fits the report's tables to the screen, and shows the columns that a reader asks for.

// From the plainest to the tallest. report.css says what each one looks like.
const LAYOUTS = ["plain", "tight", "two-lines", "stacked"];

function fit(scroller) {
  const table = scroller.querySelector("table");
  const headings = [...table.querySelectorAll("th.figure")];
  const shownHeadings = headings.filter((heading) => getComputedStyle(heading).display !== "none");
  table.style.setProperty("--figures", Math.max(1, shownHeadings.length));
  for (const layout of LAYOUTS) {
    table.dataset.layout = layout;
    if (scroller.scrollWidth <= scroller.clientWidth) return;
  }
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

// What the tables of functions have in common.

import { activates, make } from "./elements.js";
import { estimate, percent } from "./format.js";
import { openMenu } from "./menu.js";
import { nameLine } from "./names.js";
import { hue } from "./paint.js";
import { jump, state, watch } from "./state.js";

/** The names get this much at least. A pane that has no room for the rest then scrolls sideways. */
const [NAME_WIDTH, COLUMN_WIDTH] = [150, 72];

/** @param {HTMLElement[]} headings @param {HTMLElement[]} rows */
export function makeTable(headings, rows) {
  const table = make("table", make("thead", make("tr", ...headings)), make("tbody", ...rows));
  table.style.minWidth = `${NAME_WIDTH + (headings.length - 1) * COLUMN_WIDTH}px`;
  return table;
}

/** A click on it selects the function, if it has an id. @param {string[]} forms @param {number | undefined} id @param {HTMLElement[]} cells */
export function makeRow(forms, id, cells) {
  const swatch = make("span.swatch");
  swatch.style.background = id === undefined ? "none" : `hsl(${hue(forms[0])} var(--bar))`;
  const row = make("tr", make("td", nameLine([swatch], forms)), ...cells);
  if (id === undefined) return row;
  [row.dataset.function, row.ariaSelected] = [String(id), String(id === state.function)];
  row.addEventListener("contextmenu", (event) => openMenu(event, id));
  return activates(row, () => jump({ function: id }));
}

/** A time, on a bar of its share. @param {number} ns @param {number} whole @param {boolean} sampled */
export function shareCell(ns, whole, sampled) {
  const cell = make("td.share", estimate(ns, sampled));
  cell.title = percent(ns, whole);
  cell.style.setProperty("--share", percent(ns, whole));
  return cell;
}

export function startTables() {
  let marked = -1;
  watch(() => {
    if (marked === state.function) return;
    marked = state.function;
    for (const row of document.querySelectorAll("tr")) {
      row.ariaSelected = String(row.dataset.function === String(marked));
      if (row.dataset.function === String(marked) && state.search) row.scrollIntoView({ block: "nearest" });
    }
  });
}

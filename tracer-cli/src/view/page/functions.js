// The table of the range's functions.

import { activates, find, make } from "./elements.js";
import { count, counted, duration, estimate, percent } from "./format.js";
import { hue } from "./paint.js";
import { state, update, watch } from "./state.js";

/**
 * @typedef {{ id: number, calls: number | null, total_ns: number, self_ns: number, wait_ns: number,
 *             total_cpu_ns: number, self_cpu_ns: number, throttled: boolean }} Row
 * @typedef {{ total_ns: number, functions: Row[], function_count: number, hint: string | null, has_waiting: boolean,
 *             weight: string, sampled: boolean, names: Record<number, string> }} Table
 */

const pane = find("#functions");

/** @param {string} key @param {string} title */
function heading(key, title) {
  const button = make("button", title);
  button.addEventListener("click", () => update({ sort: key }));
  const cell = make("th", button);
  if (key === state.sort) cell.ariaSort = key === "name" ? "ascending" : "descending";
  return cell;
}

/** @param {Row} row @param {Table} table */
function makeRow(row, table) {
  const [name, swatch] = [table.names[row.id], make("span.swatch")];
  swatch.style.background = `hsl(${hue(name)} var(--bar))`;
  const time = (/** @type {number} */ ns) => {
    const cell = make("td.share", estimate(ns, table.sampled));
    cell.title = `${percent(ns, table.total_ns)} of the range`;
    cell.style.setProperty("--share", percent(ns, table.total_ns));
    return cell;
  };
  const label = make("td.name", swatch, make("span.tail", make("bdi", name)));
  label.title = name;
  const wall = [row.self_ns, row.total_ns, ...(table.has_waiting ? [row.wait_ns] : [])];
  const times = (table.weight === "cpu" ? [row.self_cpu_ns, row.total_cpu_ns] : wall).map(time);
  const calls = row.calls === null ? "–" : `${row.throttled ? "≥" : ""}${count(row.calls)}`;
  const line = make("tr", label, ...times, make("td", row.calls ? duration(row.total_ns / row.calls) : "–"), make("td", calls));
  line.dataset.function = String(row.id);
  line.addEventListener("dblclick", () => update({ tab: "slowest" }));
  return activates(line, () => update({ function: row.id }));
}

function markSelected() {
  for (const row of pane.querySelectorAll("tr")) row.ariaSelected = String(row.dataset.function === String(state.function));
}

/** @param {Table} table */
export function showFunctions(table) {
  const wall = { self: "Self", total: "Total", ...(table.has_waiting && { wait: "Off CPU" }) };
  const times = table.weight === "cpu" ? { self: "Self CPU", total: "Total CPU" } : wall;
  const columns = { name: "Function", ...times, mean: "Per call", calls: "Calls" };
  const head = make("thead", make("tr", ...Object.entries(columns).map(([key, title]) => heading(key, title))));
  const more = table.function_count - table.functions.length;
  const remark = table.hint ?? (more > 0 ? `and ${counted(more, "more function")}; search to find them` : "");
  pane.replaceChildren(make("table", head, make("tbody", ...table.functions.map((row) => makeRow(row, table)))), make("p.faint", remark));
  markSelected();
}

export function startFunctions() {
  watch(markSelected);
}
